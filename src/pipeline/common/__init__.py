"""Errors, seeds, progress, files and the settings base class."""
