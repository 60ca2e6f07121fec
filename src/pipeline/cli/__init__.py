"""The `experience-tuning` command."""
