"""Progress with the remaining time. Jobs share a terminal, so it is logged in whole lines."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

INTERVAL_SECONDS = 15


class _LogWriter:
    def write(self, text: str) -> None:
        if text.strip():
            logging.getLogger("pipeline").info(text.strip())


def track_progress(items: Iterable[Any] | None, label: str, unit: str, total: int | None = None) -> Any:
    return tqdm(
        items,
        desc=label,
        unit=unit,
        total=total,
        file=_LogWriter(),
        mininterval=INTERVAL_SECONDS,
        delay=INTERVAL_SECONDS,
        miniters=1,
        position=0,
        leave=False,
        bar_format="{desc}: {n}/{total} {unit}s, {elapsed} so far, {remaining} left",
    )
