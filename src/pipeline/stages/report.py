"""The stages that build pages, summaries and published files."""

from pathlib import Path

from pipeline.records import ResultFiles
from pipeline.reports import site
from pipeline.stages.job import StageJob

type Results = list[ResultFiles]


def write_summary(job: StageJob, cells: Results, output_path: Path) -> None:
    site.write_summary(cells, output_path, job.create_provenance())


def write_scaling_page(job: StageJob, cells: Results, experts: Results, output_path: Path) -> None:
    site.write_scaling_page(cells, experts, output_path)


def write_lifetime_report(job: StageJob, lifetimes: Results, output_directory: Path) -> None:
    site.write_lifetime_report(lifetimes, output_directory, job.create_provenance())


def write_study_report(
    job: StageJob,
    cells: Results,
    lifetimes: Results,
    experts: Results,
    linked_pages: list[str],
    output_directory: Path,
) -> None:
    site.write_study_report(
        cells, lifetimes, experts, linked_pages, output_directory, job.create_provenance()
    )


def write_imported_report(job: StageJob, episodes: Path, output_directory: Path) -> None:
    output_directory.mkdir(exist_ok=True)
    site.write_imported_report(episodes, output_directory, job.create_provenance())


def write_published_files(
    job: StageJob,
    cells: Results,
    lifetimes: Results,
    experts: Results,
    scaling_methods: list[str],
    output_directory: Path,
) -> None:
    output_directory.mkdir(exist_ok=True)
    site.write_published_files(cells, lifetimes, experts, scaling_methods, output_directory)
