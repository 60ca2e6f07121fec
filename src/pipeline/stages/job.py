"""What a stage knows about the job that it runs in."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

from pipeline.common.files import strip_absolute_paths
from pipeline.records import CellKey, Provenance
from pipeline.stages.spec import JobSpec
from pipeline.stages.store import ResultStore


@dataclass
class JobRequest:
    """The rule's command line."""

    marker: str
    log: str
    gpu_count: int = 0
    thread_count: int = 0  # of torch; 0 for a job that runs no model
    start_time: float = field(default_factory=time.time)


class StageJob:
    def __init__(self, request: JobRequest) -> None:
        self.request = request
        self.store = ResultStore.from_path(Path(request.marker))
        rule, fingerprint, *_ = Path(request.marker).relative_to(self.store.directory).parts
        self.spec = JobSpec.read(self.store.get_spec_path(f"{rule}/{fingerprint}"))
        self.key = CellKey(**self.spec.key)
        self.work_directory = self.store.get_work_directory(self.spec.entry_id)
        self.output_directory = self.work_directory / "outputs"
        self.checkpoint_path = self.work_directory / "checkpoint.pt"
        self.ready_time = request.start_time  # when it had imported and loaded what it needs

    @property
    def is_main_process(self) -> bool:
        """False in the additional processes of a data-parallel job."""
        return self.spec.process_count == 1 or os.environ.get("RANK", "0") == "0"

    def create_provenance(self, **fields: Any) -> Provenance:
        """`fields` are further fields of Provenance."""
        return Provenance(
            key=self.key,
            settings=strip_absolute_paths(self.spec.settings),
            code_version=version("experience-tuning"),
            fingerprint=self.spec.fingerprint,
            **fields,
        )
