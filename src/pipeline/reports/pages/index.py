"""index.html: the study's findings, results and provenance."""

from collections import Counter
from collections.abc import Collection, Mapping

from pipeline.analysis.comparisons import describe_findings, list_primary_comparisons
from pipeline.analysis.conditions import Condition, select_largest_n
from pipeline.analysis.results import StudyResults
from pipeline.reports import downloads
from pipeline.reports.document import Block, Findings, Group, Links, Page, Table
from pipeline.reports.pages import blocks, notices

PAGES = {
    "scaling_curve.html": ("Scaling", "score and SR against N and against cost, and every cell's numbers"),
    "react_replication.html": ("Reasoning", "prompted against trained reasoning, and the think-trap"),
    "early_experience.html": ("Early Experience", "world modelling, reflection, their sweeps, and GRPO"),
    "lifetime.html": ("Lifetimes", "learning while deployed, in weights and in context"),
    "behavior.html": ("Behaviour", "results by task type, what the agents did, and why episodes failed"),
    "episodes.html": ("Episodes", "every trace, and two cells side by side on one goal"),
}
PROVENANCE_HEADINGS = {
    "env": "Environment",
    "model": "Model",
    "split": "Split",
    "view": "View",
    "generated": "Generated",
    "data_checksum": "Data checksum",
    "model_revision": "Model revision",
}


def build_navigation(file_names: Collection[str]) -> dict[str, str]:
    """Return the link text by file name, in reading order."""
    link_texts = {"index.html": "Overview"} | {name: text for name, (text, _) in PAGES.items()}
    return {name: text for name, text in link_texts.items() if name in file_names}


def build_page(study: StudyResults, navigation: Mapping[str, str]) -> Page:
    def build_panel(panel: list[Condition]) -> list[Block]:
        conditions = [*select_largest_n(panel), *study.get_expert_upper_bound(panel)]
        memory_blocks = blocks.build_memory_blocks(panel)
        return [
            Findings(describe_findings(panel)),
            blocks.build_metric_chart("Score of each method at its largest N", conditions, "score"),
            blocks.build_difference_chart(
                "Each method against its reference", list_primary_comparisons(panel)
            ),
            blocks.build_result_table("Results", list(map(blocks.build_result_row, conditions))),
            blocks.build_measure_group(panel),
            *(
                memory_blocks
                or [notices.build_absence_notice("cells with memory in context (CER)", "cer_all")]
            ),
        ]

    lifetime_sections = blocks.build_panel_sections(
        study.lifetimes, lambda modes: [blocks.build_findings(list_primary_comparisons(modes))]
    )
    if "lifetime.html" not in navigation:
        subject = "complete set of lifetimes" if lifetime_sections else "lifetimes"
        lifetime_sections.append(notices.build_absence_notice(subject, "lifetime_all"))
    page_blocks = [
        *blocks.build_panel_sections(study.evaluations, build_panel),
        Group("Lifetimes", lifetime_sections),
        Group("Pages", [Links({name: PAGES[name] for name in navigation if name in PAGES})]),
        Group("Downloads", [downloads.LINKS]),
        Group("Provenance", [_build_provenance_table(study)]),
        notices.INTERVAL_NOTICE,
    ]
    env_error_count = (study.episodes["status"] == "env_error").sum()
    lead = (
        f"{len(study.cells):,} runs, {len(study.episodes):,} episodes and {len(study.turns):,} turns, with"
        f" {env_error_count:,} environment error{'s' * (env_error_count != 1)}."
        " Score is 100 x mean reward, and SR the percentage of successes."
    )
    return Page("Teaching agents from experience", lead, study.cells, page_blocks)


def _build_provenance_table(study: StudyResults) -> Table:
    env_headings = {label: heading for cell in study.cells for label, heading in cell.hooks.labels.items()}
    headings = PROVENANCE_HEADINGS | env_headings
    run_counts = Counter(
        (*map(cell.provenance.labels.get, headings), cell.provenance.code_version or None)
        for cell in study.cells
    )
    columns = [*headings.values(), "Code version", "Runs"]
    rows = [dict(zip(columns, [*values, count], strict=True)) for values, count in run_counts.items()]
    return Table("Where the runs came from; each Parquet file's metadata has its full settings", rows)
