"""The description of one job, as the planner writes it and the job reads it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self


@dataclass
class JobSpec:
    rule: str
    name: str  # what it builds, such as {env}/{model}/{method}/N{n}/seed{seed}
    fingerprint: str
    key: dict[str, Any] = field(default_factory=dict)  # the fields of a CellKey
    arguments: dict[str, Any] = field(default_factory=dict)  # keyword arguments of the stage function
    settings: dict[str, Any] = field(default_factory=dict)  # the arguments that provenance records
    outputs: dict[str, str] = field(default_factory=dict)  # argument name: path relative to results/
    upstream: list[str] = field(default_factory=list)  # entry ids of the jobs whose outputs it reads
    input_hashes: dict[str, str] = field(default_factory=dict)  # path: SHA-256, of the user's files
    process_count: int = 1
    gpu_count: int = 0
    checkpoint_seconds: float = 0
    force: bool = False  # run even if the store has this entry

    @property
    def entry_id(self) -> str:
        """Its directory, relative to the store."""
        return f"{self.rule}/{self.fingerprint}"

    @property
    def marker(self) -> str:
        """The one output that Snakemake knows, relative to the store. Snakemake may delete it."""
        return f"{self.entry_id}/{self.name}.done"

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_bytes()))
