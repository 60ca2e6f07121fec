"""The base class of benchmarks that consist of a fixed list of tasks."""

import hashlib
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec

from pipeline.common.errors import InputError
from pipeline.common.seeds import create_rng
from pipeline.envs.base import AnyText, TextEnv
from pipeline.records import Episode, Turn

TASKS_FILE = "tasks.msgpack"


class Task(msgspec.Struct, frozen=True):
    id: str
    text: str
    group: str
    template: str


class TaskList[T: Task](msgspec.Struct):
    tasks: dict[str, T]
    splits: dict[str, list[str]]
    labels: dict[str, Any]


def split_clusters[T: Task](
    clusters: list[list[T]], sizes: Mapping[str, int], seed: int
) -> dict[str, list[T]]:
    """Fill each split in `sizes` with whole clusters, up to its size. The remaining clusters form `train`."""
    splits: dict[str, list[T]] = {split: [] for split in ("train", *sizes)}
    for cluster in create_rng("split", seed).sample(clusters, len(clusters)):
        candidates = (split for split, size in sizes.items() if len(splits[split]) + len(cluster) <= size)
        splits[next(candidates, "train")] += cluster
    return splits


def _interleave_groups[T: Task](tasks: list[T]) -> list[str]:
    """Return the task ids shuffled, with one task of every group before the second task of any group."""
    group_counts: Counter[str] = Counter()
    ids_by_rank = defaultdict(list)
    for task in create_rng("order").sample(tasks, len(tasks)):
        ids_by_rank[group_counts[task.group]].append(task.id)
        group_counts[task.group] += 1
    return [goal for ids in ids_by_rank.values() for goal in ids]


def write_tasks[T: Task](
    output_directory: Path,
    tasks: Iterable[T],
    splits: Mapping[str, list[T]],
    source_files: Iterable[Path],
    **labels: Any,
) -> None:
    checksum = hashlib.sha256()
    for path in source_files:
        with path.open("rb") as file:
            checksum.update(hashlib.file_digest(file, "sha256").digest())
    task_list = TaskList(
        {task.id: task for task in tasks},
        {split: _interleave_groups(members) for split, members in splits.items()},
        labels | {"generated": False, "data_checksum": checksum.hexdigest()[:16]},
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / TASKS_FILE).write_bytes(msgspec.msgpack.encode(task_list))


def read_tasks[T: Task](directory: Path, task_class: type[T]) -> TaskList[T]:
    path = directory / TASKS_FILE
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=TaskList[task_class])  # type: ignore[valid-type]
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: missing or corrupt; delete {directory} to prepare it again") from error


def build_step_info(event: str | None, subject: str | None = None) -> dict[str, Any]:
    """Return the info dict of `step`. `event=None` marks an invalid action."""
    return {"valid": event is not None, "event": event, "subject": subject, "rank": None}


class ListedEnv[T: Task](TextEnv):
    """Subclasses rebind their attributes and never mutate them, so that a shallow copy is a branch."""

    def __init__(self, task_list: TaskList[T], **labels: Any) -> None:
        self._task_list, self._labels = task_list, task_list.labels | labels
        self.splits = tuple(task_list.splits)
        self.observation_space, self.action_space = AnyText(), AnyText()
        self._goal_by_instruction: dict[str, str] = {}  # filled on first use, and shared by all branches
        self.reset(options={"goal": task_list.splits["train"][0]})

    @abstractmethod
    def _start_episode(self, task: T) -> str:
        """Initialize the episode state and return the first observation."""

    @abstractmethod
    def _normalize_instruction(self, text: str) -> str:
        """Return a key that is equal for all spellings of one instruction."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        if (goal := (options or {}).get("goal")) is None:
            train_goals = self._task_list.splits["train"]
            goal = train_goals[self.np_random.integers(len(train_goals))]
        if goal not in self._task_list.tasks:
            raise InputError(
                f"unknown goal '{goal}'; expected an id such as '{next(iter(self._task_list.tasks))}'"
            )
        self.goal = goal
        return self._start_episode(self._task_list.tasks[goal]), {"goal": goal}

    def get_labels(self) -> dict[str, Any]:
        return dict(self._labels)

    def goals(self, split: str) -> list[str]:
        return list(self._task_list.splits[split])

    def goal_for(self, task: str) -> str | None:
        if not self._goal_by_instruction:
            for candidate in self._task_list.tasks.values():
                self._goal_by_instruction.setdefault(
                    self._normalize_instruction(candidate.text), candidate.id
                )
        return self._goal_by_instruction.get(self._normalize_instruction(task))

    def branch(self) -> Self:
        return self._make_shallow_copy()

    def _run_example(self, page: str, script: Iterable[tuple[str, str]]) -> Episode:
        """Step through the (thought, action) pairs of `script`, starting from the observation `page`."""
        turns = []
        for thought, action in script:
            page_kind = self.page_kind
            next_page, _, _, _, info = self.step(action)
            turns.append(Turn(page, action, thought, page_kind=page_kind, **info))
            page = next_page
        outcome = self.outcome()
        return Episode("example", self.task, turns, "done", outcome.reward, outcome.success)
