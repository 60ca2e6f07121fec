"""Paired comparisons of two conditions: which to pair, their difference, and its description."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pipeline.analysis import metrics
from pipeline.analysis.conditions import Condition, group_by_panel, restrict_to_shared_goals, select_largest_n
from pipeline.analysis.intervals import MIN_GROUP_COUNT, Estimate, bootstrap_mean

INTERVAL_NOTE = (
    "Brackets are 95% percentile bootstrap intervals from 5,000 seeded resamples of whole goal groups."
    " Differences are paired by goal, with repeats of a goal averaged first."
    " They cover the choice of goals, not further training seeds or goal orders."
    " There is no correction for multiple comparisons."
)

type SettingGetters = dict[str, Callable[[Condition], object]]  # by the setting's name in a message

# Conditions that differ in one of these are not compared.
BLOCKING_SETTINGS: SettingGetters = {
    "environments": lambda condition: condition.key.env,
    "data": lambda condition: condition.task.data_checksum,
    "models": lambda condition: condition.key.model,
    "views": lambda condition: condition.task.view,
    "splits": lambda condition: condition.task.split,
}
# A difference in one of these is reported as a caveat.
CAVEAT_SETTINGS: SettingGetters = {
    "split rules": lambda condition: condition.task.variant.get("split_rule"),
    "decoding restrictions": lambda condition: condition.task.restricted,
}
# (treated, base) kinds that differ in how they reason.
CONTRASTS = [
    ("react", "act"),
    ("chat_react", "chat_act"),
    ("obs_react", "obs_act"),
    ("et", "react"),
    ("et", "act"),
]


def _describe_differences(conditions: list[Condition], settings: SettingGetters) -> list[str]:
    descriptions = []
    for name, get_value in settings.items():
        values = dict.fromkeys(str(value) for value in map(get_value, conditions) if value is not None)
        if len(values) > 1:
            suffix = f": {' and '.join(values)}" if name in ("views", "splits") else ""
            descriptions.append(f"different {name}{suffix}")
    return descriptions


def describe_mismatches(conditions: list[Condition]) -> list[str]:
    """Describe how `conditions` differ in anything but their method."""
    goal_sets = {
        frozenset(condition.goal_means.select("goal", "task").iter_rows()) for condition in conditions
    }
    differences = _describe_differences(conditions, BLOCKING_SETTINGS | CAVEAT_SETTINGS)
    return differences + ["different scored goals"] * (len(goal_sets) > 1)


@dataclass(frozen=True, eq=False)
class Comparison:
    """`treated` minus `base`."""

    treated: Condition
    base: Condition

    @property
    def name(self) -> str:
        return f"{self.treated.name} against {self.base.name}"

    @property
    def titles(self) -> dict[str, str]:
        """The title by metric that both sides have. Two imported logs may be from different environments."""
        treated, base = (metrics.get_metric_definitions(side.hooks) for side in (self.treated, self.base))
        return {metric: title for metric, (title, _) in treated.items() if metric in base}

    @cached_property
    def incompatibility(self) -> str:
        """Why the two cannot be compared; empty if they can."""
        return "; ".join(_describe_differences([self.treated, self.base], BLOCKING_SETTINGS))

    @cached_property
    def pairs(self) -> pl.DataFrame:
        """A row for each shared goal. The base's columns end in `_base`."""
        treated = self.treated.goal_means.clear() if self.incompatibility else self.treated.goal_means
        return treated.join(self.base.goal_means, on=["goal", "task"], suffix="_base", maintain_order="left")

    @cached_property
    def solved_pairs(self) -> pl.DataFrame:
        return self.pairs.filter(sr=100, sr_base=100)

    @property
    def caveat(self) -> str:
        if self.pairs.is_empty():
            return f"not compared: {self.incompatibility or 'no shared goals'}"
        notes = _describe_differences([self.treated, self.base], CAVEAT_SETTINGS)
        treated_count, base_count = len(self.treated.goal_means), len(self.base.goal_means)
        if len(self.pairs) < max(treated_count, base_count):
            notes.append(f"only {len(self.pairs)} shared goals, of {treated_count} and {base_count}")
        if unscored_count := sum(side.attempts["score"].null_count() for side in (self.treated, self.base)):
            notes.append(f"episodes without a reward left out: {unscored_count:,}")
        return "; ".join(notes)

    def estimate_difference(self, metric: str = "score", both_solved: bool = False) -> Estimate:
        pairs = self.solved_pairs if both_solved else self.pairs
        return bootstrap_mean(
            (pairs[metric] - pairs[f"{metric}_base"]).to_numpy(), pairs["cluster"].to_numpy()
        )

    def describe_finding(self) -> str:
        estimate, treated, base = self.estimate_difference(), self.treated.name, self.base.name
        if estimate.mean is None:
            return f"{treated} and {base} are {self.caveat if self.pairs.is_empty() else 'not both scored'}."
        interval = (
            "" if estimate.low is None else f"95% interval {estimate.low:+.1f} to {estimate.high:+.1f}, "
        )
        evidence = f"{interval}{estimate.goal_count:,} goals" + (f"; {self.caveat}" if self.caveat else "")
        if estimate.sign:
            direction = "higher" if estimate.sign > 0 else "lower"
            return f"{treated} scores {abs(estimate.mean):.1f} points {direction} than {base} ({evidence})."
        if estimate.group_count < MIN_GROUP_COUNT:
            evidence += "; too few independent goals to tell"
        return f"No clear difference between {treated} and {base}: {estimate.mean:+.1f} points ({evidence})."


def build_comparison(
    treated: Condition, method: str | None, candidates: list[Condition]
) -> Comparison | None:
    """Compare `treated` with `method` in the same panel: at the same N if it exists, else at the largest."""
    bases = [base for base in candidates if base.key.method == method and base.panel == treated.panel]
    if not bases or method == treated.key.method:
        return None
    base = next((base for base in bases if base.n == treated.n), select_largest_n(bases)[0])
    if not treated.is_lifetime:
        return Comparison(treated, base)
    # A lifetime's seed is its goal order, and only lifetimes with the same order are comparable.
    seeds = set.intersection(*({cell.provenance.key.seed for cell in side.cells} for side in (treated, base)))
    if not seeds:
        return None
    treated, base = (
        side.select_cells([cell for cell in side.cells if cell.provenance.key.seed in seeds])
        for side in (treated, base)
    )
    return Comparison(treated, base)


def _compare_with_reference(treated: Condition, panel: list[Condition]) -> Comparison | None:
    """Use the first reference in `panel`: the control, the initial checkpoint, imitation, or a baseline."""

    def select_kind(kind: str) -> list[Condition]:
        return [condition for condition in panel if condition.method.kind == kind]

    defaults = []
    if treated.method.family == "early_experience":
        imitations = select_kind("il")
        same_history = [base for base in imitations if base.method.history == treated.method.history]
        defaults += (same_history or imitations)[:1]
    if treated.method.family not in ("lifetime", "scripted"):
        baselines = select_kind("act")[:1] + select_kind("baseline")[:1]
        defaults += baselines or [condition for condition in panel if not condition.is_expert][:1]
    methods = [treated.method.control, treated.method.start, *(base.key.method for base in defaults)]
    return next(
        filter(None, (build_comparison(treated, method, panel) for method in methods if method)), None
    )


def list_primary_comparisons(conditions: list[Condition]) -> list[Comparison]:
    """Compare each method at its largest N with its reference."""
    return [
        comparison
        for panel in group_by_panel(conditions).values()
        for condition in select_largest_n(panel)
        if (comparison := _compare_with_reference(condition, panel))
    ]


def _list_scaling_comparisons(panel: list[Condition]) -> list[Comparison]:
    """Compare each method at its largest N with itself at its smallest."""
    comparisons = []
    for largest in select_largest_n(panel):
        series = (condition for condition in panel if condition.series_name == largest.series_name)
        if (smallest := min(series, key=lambda condition: condition.n)) is not largest:
            comparisons.append(Comparison(largest, smallest))
    return comparisons


def list_contrasts(panel: list[Condition]) -> list[Comparison]:
    """Compare the pairs in CONTRASTS. Of several methods of one kind, use the one with the shortest name."""
    candidates = [condition for condition in select_largest_n(panel) if not condition.method.memory]
    candidates.sort(key=lambda condition: -len(condition.series_name))
    by_kind = {condition.method.kind: condition for condition in candidates}
    comparisons = (
        build_comparison(by_kind[treated], by_kind[base].key.method, panel)
        for treated, base in CONTRASTS
        if treated in by_kind and base in by_kind
    )
    return list(filter(None, comparisons))


def list_all_comparisons(conditions: list[Condition]) -> list[Comparison]:
    """Return each method at each N against its reference, then the contrasts and the scaling comparisons."""
    comparisons: dict[tuple[str, str], Comparison] = {}
    for name, panel in group_by_panel(conditions).items():
        references = filter(None, (_compare_with_reference(condition, panel) for condition in panel))
        for comparison in [*references, *list_contrasts(panel), *_list_scaling_comparisons(panel)]:
            comparisons.setdefault((name, comparison.name), comparison)
    return list(comparisons.values())


def describe_findings(panel: list[Condition]) -> list[str]:
    """Describe the top score, each method's difference from its reference, and the effect of N."""
    candidates = [condition for condition in select_largest_n(panel) if not condition.is_expert]
    scores = {
        condition: restricted.estimate_mean("score")
        for condition, restricted in zip(candidates, restrict_to_shared_goals(candidates), strict=True)
    }
    ranked = [condition for condition in candidates if scores[condition].goal_count]
    ranked.sort(key=lambda condition: -(scores[condition].mean or 0))
    sentences, comparisons = [], list_primary_comparisons(panel)
    if len(ranked) > 1 and not _describe_differences(panel, BLOCKING_SETTINGS):
        first, second = ranked[:2]
        top = scores[first]
        scope = f" on the {top.goal_count:,} goals that all share" * (top.goal_count < len(first.goal_means))
        sentences.append(
            f"With each method at its largest N, {first.name} has the top score{scope}, {top.mean:.1f}."
            f" {Comparison(first, second).describe_finding()}"
        )
        comparisons = [pair for pair in comparisons if {pair.treated, pair.base} != {first, second}]
    comparisons += _list_scaling_comparisons(panel)
    return sentences + [comparison.describe_finding() for comparison in comparisons]
