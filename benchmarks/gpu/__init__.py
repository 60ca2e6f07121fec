"""Training and evaluation at Qwen3.5-9B's shapes on one GPU, against TRL and vLLM."""
