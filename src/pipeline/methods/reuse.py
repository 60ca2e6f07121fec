"""Evaluates another method's adapter under other settings, such as constrained decoding."""

from pipeline.methods.base import Method


class Reuse(Method):
    family = "experience_tuning"

    start: str


METHOD = Reuse
