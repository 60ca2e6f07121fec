"""Prompting with the ReAct paper's protocol. Its 15 iterations include the reset, which leaves 14 actions."""

from pipeline.methods.base import Method


class Act(Method):
    family = "prompted"
    agent_defaults = {"format": "react", "max_steps": 14}


METHOD = Act
