"""The public function that reads episodes recorded elsewhere."""

from pipeline.importers import read_episodes

__all__ = ["read_episodes"]
