"""Continual learning over consecutive episodes: the runner and one file per mode."""
