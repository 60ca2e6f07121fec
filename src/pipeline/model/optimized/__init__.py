"""Fast paths that depend on the internals of torch, transformers or peft."""
