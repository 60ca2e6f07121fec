"""The input functions and resources of the Snakemake rules.

A stage's rule has one output, a marker inside the store, and a finished job's inputs are ancient: Snakemake
only asks whether a fingerprint exists. A link rule runs when its paths hold another fingerprint.
"""

import atexit
import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache, wraps
from itertools import filterfalse
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.logging import logger

from pipeline.common.errors import InputError
from pipeline.common.files import write_text_atomically
from pipeline.common.hashes import FileHasher
from pipeline.stages.format1 import archive_format1_results
from pipeline.stages.links import ResultLinks
from pipeline.stages.spec import JobSpec
from pipeline.stages.store import STORE_NAME, ResultStore
from pipeline.study.cells import list_cells, list_lifetimes
from pipeline.study.checks import MODEL_RULES, plan_data_checks
from pipeline.study.config import Config
from pipeline.study.fingerprints import JobBuilder, PlannedJob, list_upstream_closure
from pipeline.study.report_jobs import ReportPlanner, Studies
from pipeline.study.targets import REPORT_FILES, plan_path, plan_report

STORE = f"results/{STORE_NAME}"
TARGET_STAMPS = f"{STORE}/targets"

type Wildcards = Any
type InputFunction = Callable[[Wildcards], list[str]]


def exit_on_input_error[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Snakemake would print a traceback for an exception in an input function."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            sys.exit(str(error))

    return call_function


class RuleInputs:
    def __init__(self, config: Config, workflow: Any) -> None:
        self.config = config
        self.workflow = workflow
        # A workflow that imports this one as a module may give its paths a prefix.
        self._add_prefix = workflow.modifier.path_modifier.replace_prefix
        self.store = ResultStore(Path(self._add_prefix("results")))
        self.gpu_count: int = workflow.resource_settings.resources.get("gpu").value or 0
        self.links = ResultLinks(self.store)
        self.hasher = FileHasher()
        self.builder = JobBuilder(self.store, self.hasher, config.checkpoint_seconds)
        self.planner = ReportPlanner(config, self.builder)
        self._is_main_snakefile = workflow.modifier.is_main_snakefile()
        self._selected_studies: set[str] = set()
        self._forced_jobs: set[PlannedJob] = set()
        self._data_checks: dict[PlannedJob, list[PlannedJob]] = {}
        self._link_requests: dict[str, str] = {}
        self._has_started = False
        self._is_complete = cache(self.store.is_complete)
        self._is_forced = cache(self._is_forced)  # type: ignore[method-assign]

    @property
    def _is_executing(self) -> bool:
        """False for a dry run, for commands such as --summary, and inside a cluster job."""
        workflow = self.workflow
        return bool(workflow.is_main_process and workflow.executor_plugin and not workflow.dryrun)

    def _start_planning(self) -> None:
        """Runs on the first input function call: only then does Snakemake know its targets and its mode."""
        if self._has_started:
            return
        self._has_started, dag = True, self.workflow.dag
        self._forced_paths = set(map(str, dag.forcefiles))
        self._forced_patterns = " ".join(str(rule.output[0]) for rule in dag.forcerules if rule.output)
        for rule in dag.targetrules:
            for match in (re.search(rf"{TARGET_STAMPS}/studies/(.+)", str(path)) for path in rule.input):
                self._selected_studies.update(self._list_target_studies(match[1]) if match else [])
        if self._is_main_snakefile:
            # Fingerprints cover all that the triggers watch. Snakemake's lock would outlive a killed run.
            self.workflow.dag_settings.rerun_triggers = frozenset()
            self.workflow.persistence.lock = self.workflow.persistence.noop
        if self._is_executing:
            atexit.register((locks := ExitStack()).close)
            locks.enter_context(self.store.lock_run())
            if archive := archive_format1_results(self.store):
                logger.warning(f"Moved results of format 1 to {archive}; they are not taken as current.")

    def _list_target_studies(self, target: str) -> list[str]:
        return list(self.config.studies) if target == "all" else [target.removesuffix("_all")]

    def _is_forced(self, job: PlannedJob) -> bool:
        """Whether the command line asks to run the job, or one that it depends on, again."""
        output_paths = {f"{self.store.results_directory}/{path}" for path in job.spec.outputs.values()}
        return (
            job in self._forced_jobs
            or f"{STORE}/{job.spec.rule}/" in self._forced_patterns
            or bool(output_paths & self._forced_paths)
            or any(map(self._is_forced, job.upstream))
        )

    def _must_run(self, job: PlannedJob) -> bool:
        return self._is_forced(job) or not self._is_complete(job.spec.entry_id)

    def _force_output(self, path: str) -> None:
        self.workflow.dag.forcefiles.add(self._add_prefix(path))

    @staticmethod
    def _list_markers(jobs: Iterable[PlannedJob], is_current: bool) -> list[str]:
        """Snakemake skips even a forced job if an input is being rebuilt and all its inputs are ancient."""
        markers = [f"{STORE}/{job.spec.marker}" for job in jobs]
        return list(map(ancient, markers)) if is_current else markers

    # Stage rules

    def get_stage_inputs(self, rule: str) -> InputFunction:
        @exit_on_input_error
        def list_inputs(wildcards: Wildcards) -> list[str]:
            if not self.workflow.is_main_process:  # a cluster job reads its spec
                return []
            if not (job := self.builder.jobs.get(f"{rule}/{wildcards.fingerprint}")):
                raise InputError(f"{STORE} holds no targets: ask for a documented path under results/")
            job.spec.force = self._is_forced(job)
            job.spec.gpu_count = job.spec.process_count if self.gpu_count and rule in MODEL_RULES else 0
            if self._is_executing:
                self.store.write_spec(job.spec)
            if not self._must_run(job):
                return self._list_markers(filterfalse(self._must_run, job.upstream), is_current=True)
            if (self.store.directory / job.spec.marker).exists():  # forced, or its entry is damaged
                self._force_output(f"{STORE}/{job.spec.marker}")
            return self._list_markers([*job.upstream, *self._data_checks.get(job, [])], is_current=False)

        return list_inputs

    def get_gpu_count(self, rule: str) -> Callable[[Wildcards], int]:
        """It comes from the spec, because a Slurm job step does not get the global resource `gpu`."""

        def count_gpus(wildcards: Wildcards) -> int:
            entry_id = f"{rule}/{wildcards.fingerprint}"
            job = self.builder.jobs.get(entry_id)
            return (job.spec if job else JobSpec.read(self.store.get_spec_path(entry_id))).gpu_count

        return count_gpus

    # Link rules

    def _request_links(
        self, outputs: list[str], jobs: list[PlannedJob], publish_directory: Path | None = None
    ) -> list[str]:
        """Return a link job's inputs, and make it run unless its paths already hold these jobs' files."""
        if self._forced_paths & set(map(self._add_prefix, outputs)):
            self._forced_jobs.update(jobs[:1])
            self._is_forced.cache_clear()  # type: ignore[attr-defined]
        closure = list_upstream_closure(jobs)
        pending_jobs = list(filter(self._must_run, closure))
        checks = plan_data_checks(self.planner, pending_jobs)
        # Under a parent workflow, an input that is later dropped would trigger a rerun.
        for job in pending_jobs if self._is_main_snakefile else []:
            if job.spec.rule in MODEL_RULES:
                self._data_checks.setdefault(job, []).extend(checks)
        entry_ids = [job.spec.entry_id for job in jobs]
        is_current = not pending_jobs and all(self.links.is_linked(job.spec.entry_id) for job in closure)
        if not is_current or (
            publish_directory and self.links.list_unpublished_files(entry_ids[0], publish_directory)
        ):
            self._force_output(outputs[0])
        request = json.dumps({"entry_ids": entry_ids, "publish_directory": publish_directory}, default=str)
        request_path = (
            self.store.directory / "requests" / hashlib.sha256(outputs[0].encode()).hexdigest()[:16]
        )
        self._link_requests[self._add_prefix(outputs[0])] = str(request_path)
        if self._is_executing:
            write_text_atomically(request_path, request)
        self.hasher.save_cache()
        return self._list_markers([*closure, *checks], is_current)

    def get_link_request(self, wildcards: Wildcards, output: Any) -> str:
        return self._link_requests[str(output[0])]

    @exit_on_input_error
    def list_path_inputs(self, wildcards: Wildcards) -> list[str]:
        self._start_planning()
        (path,) = wildcards
        return self._request_links([f"results/{path}"], [plan_path(self.planner, path)])

    def get_report_inputs(self, report: str) -> InputFunction:
        @exit_on_input_error
        def list_inputs(wildcards: Wildcards) -> list[str]:
            self._start_planning()
            jobs = plan_report(self.planner, report, frozenset(self._selected_studies))
            return self._request_links(REPORT_FILES[report].captioned, jobs)

        return list_inputs

    @exit_on_input_error
    def list_study_pages(self, wildcards: Wildcards) -> list[str]:
        """Return the pages of a named target. Pages show the studies of all of a command's named targets."""
        self._start_planning()
        studies: Studies = frozenset(self._list_target_studies(wildcards.target))
        self._selected_studies |= studies
        pages = (
            ["summary.parquet", "scaling_curve.html", "index.html"]
            if list_cells(self.config, studies)
            else []
        )
        pages += ["lifetime.html"] if list_lifetimes(self.config, studies) else []
        return [f"results/{page}" for page in pages]

    @exit_on_input_error
    def list_publish_inputs(self, wildcards: Wildcards) -> list[str]:
        self._start_planning()
        jobs = [self.planner.plan_published_files()]
        return self._request_links([f"{TARGET_STAMPS}/publish"], jobs, self.config.publish.folder)
