"""The data that `prepare` writes and `open` reads."""

import msgspec

from pipeline.records import Episode

PREPARED_FILE = "prepared.json"


class Recording(msgspec.Struct, frozen=True):
    """A replayed trajectory."""

    task: str
    pages: tuple[str, ...]
    actions: tuple[str, ...]
    reward: float


class PreparedData(msgspec.Struct):
    checksum: str
    splits: dict[str, list[int]]
    recordings: dict[int, list[Recording]]  # by seed: its distinct trajectories with the highest reward
    example: Episode
    duplicate_counts: dict[
        str, int
    ]  # by held-out split: seeds removed because they repeat an earlier split's task
