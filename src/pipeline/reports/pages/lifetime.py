"""lifetime.html: each lifetime mode against its control on the same goal orders."""

from typing import Any

import polars as pl

from pipeline.analysis import lifetimes
from pipeline.analysis.comparisons import Comparison, list_primary_comparisons
from pipeline.analysis.conditions import Condition
from pipeline.analysis.results import StudyResults
from pipeline.reports import charts
from pipeline.reports.document import Block, Chart, Findings, Group, Page, Table, Text
from pipeline.reports.pages import blocks, notices


def build_page(study: StudyResults) -> Page:
    def build_panel(modes: list[Condition]) -> list[Block]:
        gains = list_primary_comparisons(modes)
        return [
            Findings([_describe_gain(gain) for gain in gains]),
            build_gain_chart(gains),
            Table("Gain over the control, by third", [_build_gain_row(gain) for gain in gains]),
            build_score_chart(modes),
            _build_cumulative_gain_chart(gains),
            blocks.build_result_table("Raw scores", [_build_score_row(mode) for mode in modes]),
            Text("A raw climb can come from the goal order alone: compare it with the control's.", "note"),
            blocks.build_folded_table("Each goal order", _build_goal_order_table(modes, gains)),
            Group("Probe: goals never lived", _build_probe_blocks(study.probes.select_matching(modes))),
            Group("Memory in context beside memory in weights", _build_memory_blocks(modes)),
            Group("Cost", [blocks.build_cost_table(modes)]),
            blocks.build_measure_group(modes),
            Group("Published figures", _build_published_blocks(modes)),
        ]

    sections = blocks.build_panel_sections(study.lifetimes, build_panel)
    sections = sections or [notices.build_absence_notice("lifetimes", "lifetime_all")]
    lead = (
        "One agent lives through consecutive episodes, and each is scored before the agent learns from it."
        " The headline is the gain in score (100 x reward) over a control that met the same goals in the"
        " same order."
    )
    return Page("Lifetimes", lead, study.cells, [*sections, notices.INTERVAL_NOTICE])


def _build_published_blocks(modes: list[Condition]) -> list[Block]:
    hooks = modes[0].hooks
    names = dict.fromkeys(name for column in hooks.published.get("lifetimes", {}).values() for name in column)
    rows = [{"Mode": name, **hooks.get_published_figures("lifetimes", name)} for name in names]
    return (
        [*notices.build_published_notes("lifetimes", modes), Table("The authors' run", rows)] if rows else []
    )


def _describe_gain(gain: Comparison) -> str:
    sentences = [gain.describe_finding()]
    if not gain.pairs.is_empty():
        means = [order.estimate_difference().mean or 0 for order in lifetimes.split_by_goal_order(gain)]
        win_count = sum(mean > 0 for mean in means)
        sentences.append(
            f"Ahead on {win_count} of {len(means)} goal orders." if len(means) > 1 else "One goal order only."
        )
    if step_count := lifetimes.count_extra_env_steps(gain):
        sentences.append(f"It takes {step_count:,.0f} extra environment steps in a lifetime.")
    if order_caveat := lifetimes.describe_caveat(gain).removeprefix(gain.caveat).strip("; "):
        sentences.append(f"Caveat: {order_caveat}.")
    return " ".join(sentences)


def _build_gain_row(gain: Comparison) -> dict[str, Any]:
    return {
        "Mode": gain.treated.name,
        "Control": gain.base.name,
        "Orders": len(gain.treated.cells),
        "Score gain": gain.estimate_difference(),
        "SR gain": gain.estimate_difference("sr"),
        **{
            f"In the {third} third": lifetimes.restrict_to_third(gain, third).estimate_difference()
            for third in lifetimes.THIRDS
        },
        "Extra environment steps": round(lifetimes.count_extra_env_steps(gain)),
        "Caveat": lifetimes.describe_caveat(gain),
    }


def _build_third_columns(mode: Condition) -> dict[str, float | None]:
    return {
        name.replace("_", " ").capitalize(): score
        for name, score in lifetimes.compute_third_scores(mode).items()
    }


def _build_score_row(mode: Condition) -> dict[str, Any]:
    sizes = {"Orders": len(mode.cells), "Episodes": len(mode.episodes)}
    return blocks.build_result_row(mode) | sizes | _build_third_columns(mode)


def _build_goal_order_table(modes: list[Condition], gains: list[Comparison]) -> Table:
    gains_by_cell = {
        order.treated.cells[0]: order.estimate_difference()
        for gain in gains
        for order in lifetimes.split_by_goal_order(gain)
    }
    rows = [
        {
            "Mode": mode.name,
            "Order": lifetime.key.seed,
            "Score": lifetime.estimate_mean("score"),
            "Score gain": gains_by_cell.get(lifetime.cells[0]),
            **_build_third_columns(lifetime),
        }
        for mode in modes
        for lifetime in mode.split_by_seed()
    ]
    return Table("Gain and climb", rows)


def build_gain_chart(gains: list[Comparison]) -> Chart:
    def format_label(gain: Comparison) -> str:
        step_count = lifetimes.count_extra_env_steps(gain)
        return f"{gain.treated.name} vs {gain.base.name}" + f" (+{step_count:,.0f} env steps)" * bool(
            step_count
        )

    entries = [
        (format_label(gain), charts.select_color(gain.treated), gain.estimate_difference()) for gain in gains
    ]
    return Chart(
        "Gain over the control", charts.plot_forest(entries, "Paired difference in score (100 x reward)")
    )


def build_score_chart(modes: list[Condition]) -> Chart:
    window = max(1, max(mode.episodes["lifetime_index"].n_unique() for mode in modes) // 5)
    orders = {mode: [str(cell.provenance.key.seed) for cell in mode.cells] for mode in modes}
    all_orders = max(orders.values(), key=len)
    series = [
        charts.Series(
            mode.name + f" (order {', '.join(orders[mode])})" * (orders[mode] != all_orders),
            charts.select_color(mode),
            lifetimes.compute_moving_score(mode, window).to_dicts(),
        )
        for mode in modes
    ]
    title = f"Score by episode, mean of the last {window}"
    if len(all_orders) > 1:
        title += f" and of {len(all_orders)} goal orders"
    return Chart(title, charts.plot_curves(series, "Episode", "Score", markers=False))


def _build_cumulative_gain_chart(gains: list[Comparison]) -> Chart:
    series = [
        charts.Series(
            f"{gain.treated.name} vs {gain.base.name}",
            charts.select_color(gain.treated),
            lifetimes.compute_cumulative_gain(gain).to_dicts(),
        )
        for gain in gains
        if not gain.incompatibility
    ]
    return Chart(
        "Reward gained so far",
        charts.plot_curves(series, "Episode", "Sum of reward differences", markers=False),
    )


def _build_probe_blocks(probes: list[Condition]) -> list[Block]:
    probes = [probe for probe in probes if len(probe.attempts)]
    if not probes:
        return []
    gains = list_primary_comparisons(probes)
    return [
        *notices.build_count_warnings(probes),
        blocks.build_findings(gains),
        blocks.build_result_table("After the lifetime", list(map(blocks.build_result_row, probes))),
        blocks.build_difference_table(gains),
    ]


def _build_memory_blocks(modes: list[Condition]) -> list[Block]:
    memory_modes = [mode for mode in modes if mode.method.memory]
    if not memory_modes:
        return [
            notices.build_absence_notice("lifetimes with Contextual Experience Replay", "more_lifetimes_all")
        ]
    rows = []
    for mode in memory_modes:
        entries = pl.concat(cell.memory_entries for cell in mode.cells)
        kept = entries.filter(verdict="kept")
        rows.append(
            {
                "Mode": mode.name,
                "Dynamics kept": len(kept.filter(kind="dynamics")),
                "Skills kept": len(kept.filter(kind="skill")),
                "Repeats": len(entries.filter(verdict="repeat")),
                "Malformed": len(entries.filter(verdict="malformed")),
            }
        )
    return [*blocks.build_memory_blocks(modes), Table("Distillations, summed over the orders", rows)]
