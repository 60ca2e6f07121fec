"""A BFCL task: a user's requests and their gold function calls."""

from typing import Any

import msgspec

from pipeline.envs.listed import Task


class Request(msgspec.Struct, frozen=True):
    text: str
    gold_calls: list[str]  # empty if a required function or argument value is still missing
    added_functions: list[str] = []  # unlisted before this request


class Conversation(Task, frozen=True):
    requests: list[Request]
    scenarios: dict[str, dict[str, Any]]  # the initial state of each API
    long_context: bool = False
