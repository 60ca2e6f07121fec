"""The GPU path: variable-length flash attention, flash-linear-attention's kernels, and CUDA graphs."""
