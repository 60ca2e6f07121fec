"""A question, and its decomposition into hops."""

import msgspec

from pipeline.envs.listed import Task


class Hop(msgspec.Struct, frozen=True):
    """One fact to look up."""

    question: str  # with the answers of earlier hops substituted
    answer: str  # empty if retrieving the passage is sufficient
    title: str | None = None  # of the supporting passage; None accepts any passage


class Question(Task, frozen=True):
    answers: list[str]  # the first is the canonical answer
    hops: list[Hop]
    strict_yes_no: bool = False  # HotpotQA's rule: no partial credit if either answer is yes or no
