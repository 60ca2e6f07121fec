"""What an environment's `hooks/logs.py` may add to the importers. Each default matches nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.common.rows import Row
from pipeline.envs.kinds import load_hooks
from pipeline.records import Episode, Turn


@dataclass(frozen=True)
class LogHooks:
    # For chats.
    recognises: Callable[[str], bool] = lambda first_page: False
    instruction: Callable[[str], str | None] = lambda first_page: None
    printed_reward: Callable[[str], float | None] = lambda page: None
    annotate: Callable[[list[Turn], str], None] = lambda turns, last_page: None  # sets page kinds and events
    last_event: str | None = None  # the event that ends an episode

    # For the environment's own log formats. None means that the file has another format.
    read_text: Callable[[str, Path], list[Episode] | None] = lambda text, path: None
    read_rows: Callable[[list[Row], str], list[Episode] | None] = lambda rows, name: None
    text_format: str | None = None  # named in the error for a file that no reader accepts


@cache
def load_log_hooks() -> list[LogHooks]:
    return list(load_hooks("logs", LogHooks).values())


def query_hooks(query: Callable[[LogHooks], Any]) -> Any:
    """Return the first result of `query` that is not None, over all environments' hooks."""
    return next((result for result in map(query, load_log_hooks()) if result is not None), None)
