"""The environment contract and one package per benchmark. Nothing here imports torch."""
