"""Loading, token streams, generation and training. Nothing here imports Snakemake."""
