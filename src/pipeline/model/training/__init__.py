"""The trainer, its schedule and its checkpoints."""
