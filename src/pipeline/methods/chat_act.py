"""Prompting through the model's chat template, with a one-shot example and loop detection."""

from pipeline.methods.base import Method


class ChatAct(Method):
    family = "prompted"
    agent_defaults = {"format": "chat", "example": True, "loop_guard": 2}


METHOD = ChatAct
