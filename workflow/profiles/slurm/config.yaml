# Model jobs go to Slurm. Downloads, demonstrations and reports run where Snakemake does.
executor: slurm
jobs: 64
local-cores: 2
resources:
  gpu: 16 # in use at once; 0 on a cluster without GPUs

retries: 2 # a job resumes from its checkpoint, so a time limit or a lost node costs little
keep-going: true
rerun-incomplete: true
latency-wait: 60

set-threads:
  think: 4
  explore: 4
  reflect: 4
  rationalize: 4
  distil: 4
  evaluate: 4
  train: 8
  reinforce: 8
  live: 4

# Runtimes are in minutes. Memory is the host's, and grows with each attempt.
set-resources:
  think: &generation
    mem_mb: 32000 * attempt
    runtime: 240
    torch_threads: threads
  explore: *generation
  reflect: *generation
  rationalize: *generation
  distil: *generation
  evaluate: *generation
  train: &training
    mem_mb: 64000 * attempt
    runtime: 1440
    nodes: 1 # otherwise Slurm may spread a job's GPUs over several nodes
    torch_threads: threads
  reinforce: *training
  live: *training

default-resources:
  mem_mb: 16000
  runtime: 60
