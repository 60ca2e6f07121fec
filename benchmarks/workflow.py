"""The workflow's overhead: planning the paper's grid, and starting jobs."""

import re
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

from benchmarks.harness import ROOT, Options
from benchmarks.measure import Row, build_threshold_row, get_peak_mb
from pipeline.common.hashes import FileHasher
from pipeline.stages.spec import JobSpec
from pipeline.stages.store import ResultStore
from pipeline.study.config import Config
from pipeline.study.fingerprints import JobBuilder, list_upstream_closure
from pipeline.study.report_jobs import ReportPlanner
from pipeline.study.targets import REPORT_FILES, plan_report

JOB_TIMES_PATTERN = re.compile(r"done in ([\d.]+) s, ([\d.]+) s of it to start")


def commit_empty_outputs(store: ResultStore, spec: JobSpec, output_paths: list[str]) -> None:
    output_directory = store.get_work_directory(spec.entry_id)
    for output_path in output_paths:
        path = output_directory / output_path
        path = path if path.suffix else path / "placeholder"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    store.commit(spec, output_directory)
    marker = store.directory / spec.marker
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def fill_store(config: Config) -> None:
    """Give every job of the targets `results` and `lifetime_all` an entry of empty files."""
    store = ResultStore(Path("results"))
    planner = ReportPlanner(config, JobBuilder(store, FileHasher(), config.checkpoint_seconds))
    jobs, report_paths = [], {}
    for report in ("scaling", "lifetime"):
        report_jobs = plan_report(planner, report, frozenset({"lifetime"}))
        paths = REPORT_FILES[report].captioned + REPORT_FILES[report].tables
        report_paths[report_jobs[0]] = [path.removeprefix("results/") for path in paths]
        jobs += report_jobs
    for job in list_upstream_closure(jobs):
        commit_empty_outputs(store, job.spec, report_paths.get(job, list(job.spec.outputs.values())))


def time_no_op_run() -> float:
    options, targets = Options(False, ROOT / "config/paper-9b.yaml", []), ("results", "lifetime_all")
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        fill_store(options.load_config())
        options.run_snakemake(*targets)  # only creates the links
        start_time = time.perf_counter()
        output = options.run_snakemake(*targets)
        seconds = time.perf_counter() - start_time
    if "Nothing to be done" not in output:
        raise AssertionError(f"expected a no-op run, got:\n{output}")
    return seconds


def measure_startup_fraction(options: Options) -> float:
    """Return the fraction of the jobs' logged time spent on the interpreter, imports and model loading."""
    options.run_snakemake("results")
    log_paths = Path("logs", options.load_config().env).rglob("*.log")
    job_times = [
        (float(total), float(startup))
        for path in log_paths
        if "lifetime" not in path.parts
        for total, startup in JOB_TIMES_PATTERN.findall(path.read_text())[-1:]
    ]
    return sum(startup for _, startup in job_times) / sum(total for total, _ in job_times)


def run_benchmark(options: Options) -> Iterator[Row]:
    seconds, peak_mb = time_no_op_run(), get_peak_mb(resource.RUSAGE_CHILDREN)
    yield build_threshold_row("no-op run of the paper grid", seconds, "s", peak_mb, maximum=5)
    percentage = 100 * measure_startup_fraction(options)
    yield build_threshold_row("start-up in the study", percentage, "%", None, maximum=10)
