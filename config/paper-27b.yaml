# The brief's scale-up: Qwen3.6-27B in NF4, on the grid of paper-9b.yaml. It has not been run.
extends: paper-9b.yaml

model: qwen3.6-27b
models:
  qwen3.6-27b: { path: Qwen/Qwen3.6-27B, quantization: nf4, batch_size: 16 }
