"""Data collected before training: demonstrations, their branches, and annotations of their steps."""
