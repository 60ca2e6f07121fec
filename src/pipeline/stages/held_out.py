"""Guards the guarantee that no test goal was trained on or used to choose a checkpoint."""

from collections.abc import Iterable
from pathlib import Path

from pipeline import tables
from pipeline.common.errors import InputError


def require_held_out(goals: Iterable[str], split: str, upstream: Iterable[Path | None]) -> None:
    """Validation goals are exempt: early stopping uses some of them by design."""
    for path in filter(None, upstream) if split != "validation" else ():
        if leaked_goals := sorted({*goals} & {*tables.read_provenance(path).used_goals}):
            raise InputError(
                f"{path}: training used {len(leaked_goals)} goals of the {split} split, such as "
                f"'{leaked_goals[0]}'; the environment's splits overlap"
            )
