"""What an environment's `hooks/report.py` may add to the reports. Each default adds nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl

from pipeline.envs.kinds import load_hooks
from pipeline.records import Provenance


@dataclass(frozen=True, eq=False)
class ReportHooks:
    page_kinds: Sequence[str] = ()  # in display order; they also identify imported episodes
    labels: Mapping[str, str] = field(default_factory=dict)  # key of `TaskSpec.variant`: column heading

    metrics: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # column: (title, definition)
    measure: Callable[[pl.DataFrame], pl.DataFrame] | None = None  # turns -> `episode` and those columns
    headline: Sequence[str] = ()  # the metrics in the behaviour summary table
    trap_metric: str | None = None  # the repeat count that classifies a loop as a think-trap

    details: Sequence[str] = ()  # reward components, which become the columns `detail_<name>`
    failures: Mapping[str, str] = field(default_factory=dict)  # reason: definition
    failure: Callable[[], pl.Expr] | None = None  # evaluates to an episode's failure reason, or null
    explain: Callable[[Mapping[str, Any]], str | None] = lambda episode: None  # describes its reward

    # published[table][heading][method]; the tables are reasoning, loops, early_experience and lifetimes.
    published: Mapping[str, Mapping[str, Mapping[str, Any]]] = field(default_factory=dict)
    published_notes: Mapping[str, str] = field(default_factory=dict)  # table: its source and setting

    def get_published_figures(self, table: str, method: str | None) -> dict[str, Any]:
        columns = self.published.get(table, {})
        return {heading: column.get(method or "") for heading, column in columns.items()}


DEFAULT_HOOKS = ReportHooks()


@cache
def _load_report_hooks() -> dict[str, ReportHooks]:
    return load_hooks("report", ReportHooks)


def select_hooks(provenance: Provenance, page_kinds: set[str]) -> ReportHooks:
    """Select by the environment's kind or, if `provenance` has none, by the episodes' `page_kinds`."""
    hooks_by_kind = _load_report_hooks()
    if kind := provenance.settings.get("env", {}).get("kind"):
        return hooks_by_kind.get(kind, DEFAULT_HOOKS)
    matches = (
        hooks for hooks in hooks_by_kind.values() if page_kinds and page_kinds <= set(hooks.page_kinds)
    )
    return next(matches, DEFAULT_HOOKS)
