"""From a documented path under results/, or a named target, to the jobs that build it."""

import re
from collections.abc import Callable
from typing import NamedTuple, cast

from pipeline.records import AnnotationKind
from pipeline.study.cells import Cell, Lifetime, list_cells, list_lifetimes
from pipeline.study.config import NAME
from pipeline.study.fingerprints import PlannedJob
from pipeline.study.report_jobs import ReportPlanner, Studies

NUMBER = r"(?:0|[1-9]\d*)"
SHARD = r"(\d+-\d+|validation)\.parquet"
CELL = rf"({NAME})/({NAME})/({NAME})/N({NUMBER})/seed({NUMBER})"
LIFETIME = rf"({NAME})/({NAME})/lifetime/({NAME})/seed({NUMBER})"
EXPERIENCE = rf"({NAME})/({NAME})/experience"


class ReportFiles(NamedTuple):
    category: str  # in `snakemake --report`
    captioned: list[str]  # each has its caption in workflow/report/
    tables: list[str]
    directories: list[str]


STUDY_PAGES = ("index", "react_replication", "early_experience", "behavior", "episodes")
REPORT_FILES = {
    "summary": ReportFiles("Tables", ["results/summary.parquet"], [], []),
    "scaling": ReportFiles("Pages", ["results/scaling_curve.html"], [], []),
    "lifetime": ReportFiles("Pages", ["results/lifetime.html"], ["results/lifetime_summary.parquet"], []),
    "study": ReportFiles(
        "Pages", [f"results/{page}.html" for page in STUDY_PAGES], [], ["results/exports/data"]
    ),
    "imported": ReportFiles(
        "Imported",
        ["results/imported/behavior.html", "results/imported/episodes.html"],
        [],
        ["results/imported/exports/data"],
    ),
}


def _plan_cell_file(planner: ReportPlanner, *groups: str) -> PlannedJob:
    env, model, method, n, seed, file_name = groups
    plan_job = {
        "episodes.parquet": planner.plan_evaluation,
        "buffer.parquet": planner.plan_buffer,
        "messages.jsonl": planner.plan_export,
    }.get(file_name, planner.plan_training)
    return plan_job(Cell(env, model, method, int(n), int(seed)))


def _plan_lifetime_file(planner: ReportPlanner, env: str, model: str, mode: str, seed: str) -> PlannedJob:
    return planner.plan_lifetime(Lifetime(env, model, mode, int(seed)))


def _plan_annotation_file(
    planner: ReportPlanner, env: str, model: str, directory: str, shard: str
) -> PlannedJob:
    kind, _, branch_count = directory.partition("/k")
    kind = cast(AnnotationKind, kind)
    return planner.plan_annotations(kind, env, model, shard, int(branch_count) if branch_count else None)


type Route = Callable[..., PlannedJob]  # takes the planner and the pattern's groups

DIRECTORY_ROUTES: dict[str, Route] = {
    rf"({NAME})/data": lambda planner, env: planner.plan_env_data(env),
    rf"{CELL}/(adapter)": _plan_cell_file,
    rf"{LIFETIME}/adapter": _plan_lifetime_file,
}
FILE_ROUTES: dict[str, Route] = {
    rf"models/({NAME})\.json": lambda planner, model: planner.plan_model(model),
    r"imported/episodes\.parquet": lambda planner: planner.plan_import(),
    rf"({NAME})/expert/evaluation\.parquet": lambda planner, env: planner.plan_expert_evaluation(env),
    rf"({NAME})/expert/{SHARD}": lambda planner, *groups: planner.plan_demonstrations(*groups),
    rf"{EXPERIENCE}/branches/{SHARD}": lambda planner, *groups: planner.plan_branches(*groups),
    rf"{EXPERIENCE}/(thoughts|rationales|reflections/k[1-9]\d*)/{SHARD}": _plan_annotation_file,
    rf"{CELL}/((?:episodes|training|checkpoints|buffer)\.parquet|messages\.jsonl)": _plan_cell_file,
    rf"{LIFETIME}/(?:episodes|probe|training|buffer)\.parquet": _plan_lifetime_file,
}


def build_wildcard_constraint(routes: dict[str, Route]) -> str:
    return "|".join(f"(?:{pattern})" for pattern in routes)


def plan_path(planner: ReportPlanner, path: str) -> PlannedJob:
    """`path` is relative to results/, and matches one of the routes."""
    return next(
        route(planner, *match.groups())
        for pattern, route in (FILE_ROUTES | DIRECTORY_ROUTES).items()
        if (match := re.fullmatch(pattern, path))
    )


def plan_report(planner: ReportPlanner, report: str, studies: Studies) -> list[PlannedJob]:
    """The first job builds the report itself. Without a study of its kind, it shows the default study."""
    if report == "imported":
        return [planner.plan_imported_report()]
    if report == "lifetime":
        has_lifetimes = list_lifetimes(planner.config, studies)
        return [planner.plan_lifetime_report(studies if has_lifetimes else frozenset({"lifetime"}))]
    if not list_cells(planner.config, studies):
        studies |= {"scaling"}
    jobs = [planner.plan_summary(studies)]
    if report != "summary":
        jobs.insert(0, planner.plan_scaling_page(studies))
    if report == "study":
        jobs.insert(0, planner.plan_study_report(studies))
        if list_lifetimes(planner.config, studies):
            jobs.append(planner.plan_lifetime_report(studies))
    return jobs
