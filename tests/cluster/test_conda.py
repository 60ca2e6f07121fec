import subprocess

import pytest

from tests.cluster.runs import run_snakemake
from tests.support import ROOT


@pytest.mark.slow
def test_conda_environment_builds_and_runs_model_job(tmp_path, llama_directory):
    """Needs `conda` on the PATH, conda-forge and PyPI."""
    target = "results/mini/tiny/chat_act/N0/seed0/episodes.parquet"
    config = {"models": {"tiny": {"path": str(llama_directory)}}}
    output = run_snakemake(tmp_path, target, "--cores", "1", "--sdm", "conda", config=config)
    assert "Activating conda environment" in output
    assert (tmp_path / target).is_file()

    # Snakemake appends its own packages to a job's sys.path, so the run does not prove what was installed.
    [python] = tmp_path.glob(".snakemake/conda/*/bin/python")
    code = "import pipeline, torch; print(pipeline.__file__, torch.__file__, sep='\\n')"
    pipeline_file, torch_file = subprocess.check_output([python, "-I", "-c", code], text=True).splitlines()
    assert pipeline_file.startswith(str(ROOT / "src"))
    assert torch_file.startswith(str(python.parents[1]))
