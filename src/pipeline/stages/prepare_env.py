"""Downloads a benchmark's missing files, and converts them into a directory that opens quickly."""

from pathlib import Path

from filelock import FileLock

from pipeline.envs.kinds import AnyEnv
from pipeline.stages.job import StageJob


def main(
    job: StageJob, env: AnyEnv, data_dir: Path | None, downloads: list[Path], output_directory: Path
) -> None:
    """Downloads are not outputs of the job, so Snakemake never deletes or replaces a file under data/."""
    for path in downloads:
        with FileLock(job.store.directory / "download.lock"):  # several entries under `envs` may share it
            if not path.exists():
                env.download(path)
    env.prepare(data_dir, output_directory)
