# One machine: each model job gets its own GPU. CUDA_VISIBLE_DEVICES selects the GPUs.
__use_yte__: true
__definitions__:
  - from pipeline.stages.gpu_locks import list_visible_gpus

cores: all
rerun-incomplete: true
resources:
  gpu: ?max(1, len(list_visible_gpus())) # with no GPU, jobs fail instead of running on the CPU
