"""Readers of episodes that were recorded elsewhere."""

from pipeline.importers.imported_table import write_imported_table
from pipeline.importers.sources import list_source_files, read_episodes, read_sources

__all__ = ["list_source_files", "read_episodes", "read_sources", "write_imported_table"]
