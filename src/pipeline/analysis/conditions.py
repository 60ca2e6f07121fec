"""Cells, the conditions that pool their seeds, and the panels within which conditions are compared."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from pipeline import tables
from pipeline.analysis import metrics
from pipeline.analysis.hooks import DEFAULT_HOOKS, ReportHooks
from pipeline.analysis.intervals import Estimate, bootstrap_mean, bootstrap_percentage
from pipeline.records import CellKey, Memory, MethodSpec, Provenance, ResultFiles, TaskSpec, Update


@dataclass(frozen=True, eq=False)
class Cell:
    """One evaluation, lifetime or imported source."""

    files: ResultFiles
    provenance: Provenance
    hooks: ReportHooks = DEFAULT_HOOKS

    @cached_property
    def name(self) -> str:
        key, family = self.provenance.key, self.provenance.method.family
        if family == "lifetime":
            segments = ["lifetime", key.method, f"seed{key.seed}"]
        elif family in ("expert", "imported"):
            segments = [key.method]
        else:
            segments = [key.method, f"N{key.n or 0}", f"seed{key.seed}"]
        return "/".join(filter(None, [key.env, key.model, *segments]))

    @cached_property
    def updates(self) -> pl.DataFrame:
        """Empty if `files.training` is None."""
        path = self.files.training
        return pl.DataFrame(tables.read_arrow(path, Update) if path else tables.to_arrow(Update, []))

    @cached_property
    def memory_entries(self) -> pl.DataFrame:
        """Empty if `files.buffer` is None."""
        path = self.files.buffer
        return pl.DataFrame(tables.read_arrow(path, Memory) if path else tables.to_arrow(Memory, []))


@dataclass(frozen=True, eq=False)
class Condition:
    """Cells that differ only in their seed."""

    cells: list[Cell]
    attempts: pl.DataFrame  # every episode, including those with status "error"
    _estimates: dict[str, Estimate] = field(default_factory=dict, init=False, repr=False)

    @property
    def key(self) -> CellKey:
        return self.cells[0].provenance.key

    @property
    def method(self) -> MethodSpec:
        return self.cells[0].provenance.method

    @property
    def task(self) -> TaskSpec:
        return self.cells[0].provenance.task

    @property
    def hooks(self) -> ReportHooks:
        return self.cells[0].hooks

    @cached_property
    def episodes(self) -> pl.DataFrame:
        """The attempts that count in means."""
        return self.attempts.filter(metrics.COUNTS_IN_MEANS)

    @property
    def is_expert(self) -> bool:
        """An expert has privileged information, so it is shown as an upper bound and never ranked."""
        return "expert" in (self.method.family, self.method.kind)

    @property
    def is_lifetime(self) -> bool:
        return self.method.family == "lifetime"

    @property
    def is_imported(self) -> bool:
        return self.method.family == "imported"

    @property
    def n(self) -> int:
        return self.key.n or 0

    @property
    def series_name(self) -> str:
        """The name without N, shared by all points of a scaling curve."""
        return f"{self.key.method}{' (restricted)' if self.task.restricted else ''}"

    @property
    def name(self) -> str:
        if not self.n or self.is_lifetime:
            return self.series_name
        return f"{self.key.method} (N={self.n:,}{', restricted' if self.task.restricted else ''})"

    @property
    def panel(self) -> str:
        """The environment, model, view and split. Nothing is pooled, joined or paired across panels."""
        view, split = self.task.view, self.task.split
        segments = [self.key.env, self.key.model, view and f"{view} view", split and f"{split} split"]
        return " / ".join(filter(None, segments))

    @cached_property
    def goal_means(self) -> pl.DataFrame:
        """Each metric's mean per goal. A goal is identified by its id and its instruction."""
        columns = metrics.get_metric_definitions(self.hooks)
        return (
            self.episodes.group_by("goal", "task")
            .agg(pl.col(*columns).mean(), cluster=pl.coalesce("group", "goal").first())
            .sort("goal", "task")
            .with_columns(pl.col("cluster").rank("dense"))
        )

    def estimate_mean(self, metric: str) -> Estimate:
        if metric not in self._estimates:
            bootstrap = bootstrap_percentage if metric in metrics.RESULT_METRICS else bootstrap_mean
            values, clusters = self.goal_means[metric], self.goal_means["cluster"]
            self._estimates[metric] = bootstrap(values.to_numpy(), clusters.to_numpy())
        return self._estimates[metric]

    def filter_episodes(self, predicate: pl.Expr) -> Condition:
        return Condition(self.cells, self.attempts.filter(predicate))

    def sort_episodes(self, column: str, descending: bool = False) -> Condition:
        return Condition(self.cells, self.attempts.sort(column, descending=descending))

    def select_cells(self, cells: Sequence[Cell]) -> Condition:
        if list(cells) == self.cells:
            return self
        names = [cell.name for cell in cells]
        return Condition(list(cells), self.attempts.filter(pl.col("cell").is_in(names)))

    def split_by_seed(self) -> list[Condition]:
        return [self.select_cells([cell]) for cell in self.cells]

    def compute_mean_cost(self, *keys: str) -> float:
        """Return the sum of the costs named by `keys`, averaged over the seeds."""
        return sum(cell.provenance.cost.get(key, 0) for cell in self.cells for key in keys) / len(self.cells)


def group_by_panel(conditions: Iterable[Condition]) -> dict[str, list[Condition]]:
    panels: dict[str, list[Condition]] = {}
    for condition in conditions:
        panels.setdefault(condition.panel, []).append(condition)
    return panels


def restrict_to_shared_goals(conditions: Sequence[Condition]) -> list[Condition]:
    """Keep the goals that all conditions were given: means over different goals are not comparable."""
    goal_sets = [set(condition.attempts["goal"]) for condition in conditions]
    shared = set.intersection(*filter(None, goal_sets)) if any(goal_sets) else set()
    return [
        condition.filter_episodes(pl.col("goal").is_in(shared)) if shared and goals != shared else condition
        for condition, goals in zip(conditions, goal_sets, strict=True)
    ]


def select_largest_n(conditions: Iterable[Condition]) -> list[Condition]:
    """Return each method at its largest N, a selection that does not depend on the scores."""
    selected: dict[tuple[str, str], Condition] = {}
    for condition in conditions:
        key = condition.panel, condition.series_name
        selected[key] = max(selected.get(key, condition), condition, key=lambda candidate: candidate.n)
    return list(selected.values())
