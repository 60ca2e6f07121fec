"""The config, the cells that it names, and the jobs that build them."""
