"""Reads a cell's share of the experience shards, and what that share cost to collect."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from pydantic import BaseModel

from pipeline import tables
from pipeline.common.errors import InputError
from pipeline.experience.collection import ANNOTATION_KINDS, Experience, get_demonstration_index
from pipeline.records import Branch, Episode, Note, Update


def group_by_state(branches: list[Branch]) -> dict[tuple[int, int], list[Branch]]:
    states = defaultdict(list)
    for branch in branches:
        states[branch.episode, branch.step].append(branch)
    return dict(states)


def compute_filter_rates(kind: str, notes: list[Note]) -> dict[str, float]:
    """Return the share of steps with each final filter result, and with each result of the first attempt."""
    counts = Counter(f"{kind}_{note.verdict}" for note in notes)
    counts += Counter(f"{kind}_first_try_{note.rejected[0]}" for note in notes if note.rejected)
    return {f"{kind}_kept": 0.0} | {name: count / len(notes) for name, count in sorted(counts.items())}


@dataclass
class LoadedExperience:
    experience: Experience
    cost: defaultdict[str, float]
    measures: dict[str, float]

    @property
    def goals(self) -> set[str]:
        return {episode.goal for episode in self.experience.demonstrations + self.experience.validation}


class ExperienceSource(BaseModel):
    n: int
    files: dict[str, list[Path]]  # shards, by kind of experience
    charged_files: list[Path] = []  # shards whose cost the start's provenance already includes
    budget: Path | None = None  # the training table whose update count this cell must match

    def _read_rows[R](
        self, kind: str, record: type[R], get_index: Callable[[R], int], loaded: LoadedExperience
    ) -> list[R]:
        selected_rows = []
        for path in self.files.get(kind, []):
            rows, provenance = tables.read(path, record), tables.read_provenance(path)
            shard_rows = [row for row in rows if get_index(row) < self.n]
            if rows and path not in self.charged_files:
                for name, value in provenance.cost.items():
                    loaded.cost[name] += value * len(shard_rows) / len(rows)
            if record is Episode:
                loaded.measures |= provenance.measures
            selected_rows += shard_rows
        return selected_rows

    def load(self) -> LoadedExperience:
        loaded = LoadedExperience(experience := Experience(), defaultdict(float), {})
        episodes = self._read_rows("demonstrations", Episode, get_demonstration_index, loaded)
        experience.demonstrations = [episode for episode in episodes if get_demonstration_index(episode) >= 0]
        experience.validation = [episode for episode in episodes if get_demonstration_index(episode) < 0]
        if "demonstrations" in self.files:
            if (count := len(experience.demonstrations)) < self.n:
                raise InputError(f"N = {self.n}, but there are only {count} usable trajectories; lower `n`")
            loaded.measures["distinct_goals"] = len({episode.goal for episode in experience.demonstrations})
        experience.branches = group_by_state(
            self._read_rows("branches", Branch, attrgetter("episode"), loaded)
        )
        for kind in (kind for kind in ANNOTATION_KINDS if kind in self.files):
            notes = self._read_rows(kind, Note, attrgetter("episode"), loaded)
            kept_notes = (note for note in notes if note.verdict == "kept")
            experience.annotations[kind] = {(note.episode, note.step): note.text for note in kept_notes}
            loaded.measures |= compute_filter_rates(kind, [note for note in notes if note.episode >= 0])
        experience.budget = len(tables.read(self.budget, Update)) if self.budget else None
        return loaded
