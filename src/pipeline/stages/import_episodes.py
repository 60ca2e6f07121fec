"""Episodes recorded elsewhere, as one table with a column that names each row's source."""

from dataclasses import replace
from pathlib import Path

from pipeline.importers import write_imported_table
from pipeline.records import CellKey, MethodSpec
from pipeline.stages.job import StageJob


def main(job: StageJob, source: str, output_path: Path) -> None:
    provenance = job.create_provenance(method=MethodSpec(family="imported"))
    write_imported_table(source, output_path, replace(provenance, key=CellKey(env="imported")))
