"""Plans the jobs that build pages and summaries. A report's inputs are the cells that its studies name."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from pipeline.common.errors import InputError
from pipeline.importers import list_source_files
from pipeline.study.cell_jobs import CellPlanner
from pipeline.study.cells import list_cells, list_lifetimes
from pipeline.study.fingerprints import JobOutput, PlannedJob, SourceFiles

type Studies = frozenset[str]
type ResultOutputs = dict[str, JobOutput]  # the fields of a ResultFiles

TABLE_NAMES = ("episodes", "training", "checkpoints", "probe", "buffer")


def _get_tables(job: PlannedJob) -> ResultOutputs:
    """Return the tables that a cell's last job and its direct inputs write to that cell's directory."""
    return {
        name: cell_job.get_output(name)
        for cell_job in (job, *job.upstream)
        if cell_job.spec.name == job.spec.name
        for name in TABLE_NAMES
        if name in cell_job.spec.outputs
    }


class ReportPlanner(CellPlanner):
    def _list_cell_tables(self, studies: Studies) -> list[ResultOutputs]:
        return [_get_tables(self.plan_evaluation(cell)) for cell in list_cells(self.config, studies)]

    def _list_lifetime_tables(self, studies: Studies) -> list[ResultOutputs]:
        return [
            _get_tables(self.plan_lifetime(lifetime)) for lifetime in list_lifetimes(self.config, studies)
        ]

    def _list_expert_tables(self, studies: Studies) -> list[ResultOutputs]:
        env_name = self.config.env
        if all(cell.env != env_name for cell in list_cells(self.config, studies)):
            return []
        has_expert = self.config.get_env(env_name).has_test_expert
        return [_get_tables(self.plan_expert_evaluation(env_name))] if has_expert else []

    def _build_report_job(
        self, rule: str, outputs: dict[str, str], source_files: list[Path] | None = None, **arguments: Any
    ) -> PlannedJob:
        # Reports take seconds, so every release builds its own.
        sources = SourceFiles(source_files or [], {"release": version("experience-tuning")})
        return self.builder.build_job(rule, "reports", arguments, outputs, sources=sources)

    def plan_summary(self, studies: Studies) -> PlannedJob:
        cells = self._list_cell_tables(studies)
        return self._build_report_job("summarize", {"output_path": "summary.parquet"}, cells=cells)

    def plan_scaling_page(self, studies: Studies) -> PlannedJob:
        return self._build_report_job(
            "report_scaling",
            {"output_path": "scaling_curve.html"},
            cells=self._list_cell_tables(studies),
            experts=self._list_expert_tables(studies),
        )

    def plan_lifetime_report(self, studies: Studies) -> PlannedJob:
        lifetimes = self._list_lifetime_tables(studies)
        return self._build_report_job("report_lifetime", {"output_directory": "."}, lifetimes=lifetimes)

    def plan_study_report(self, studies: Studies) -> PlannedJob:
        lifetimes = self._list_lifetime_tables(studies)
        return self._build_report_job(
            "report_study",
            {"output_directory": "."},
            cells=self._list_cell_tables(studies),
            lifetimes=lifetimes,
            experts=self._list_expert_tables(studies),
            linked_pages=["scaling_curve.html", *(["lifetime.html"] if lifetimes else [])],
        )

    def plan_published_files(self) -> PlannedJob:
        studies = frozenset(self.config.list_published_studies())
        return self._build_report_job(
            "report_published",
            {"output_directory": "published"},
            cells=self._list_cell_tables(studies),
            lifetimes=self._list_lifetime_tables(studies),
            experts=self._list_expert_tables(studies),
            scaling_methods=self.config.resolve_study("scaling").methods,
        )

    def plan_import(self) -> PlannedJob:
        if not (source := self.config.episodes):
            raise InputError("nothing to import: name a file or a directory with --config episodes=PATH")
        files = list_source_files(source)
        return self._build_report_job(
            "import_episodes",
            {"output_path": "imported/episodes.parquet"},
            files,
            source=str(source),
        )

    def plan_imported_report(self) -> PlannedJob:
        episodes = self.plan_import().get_output("output_path")
        return self._build_report_job("report_imported", {"output_directory": "imported"}, episodes=episodes)
