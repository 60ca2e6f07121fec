"""Dry runs of whole studies."""

import re
import sys

import pytest

from tests.workflow.project import ROOT, Project, parse_model_jobs

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--dry-run"]


@pytest.mark.parametrize(
    ("preset", "cell"),
    [
        ("paper-9b", "word2world/qwen3.5-9b/et/N20000"),
        ("paper-27b", "word2world/qwen3.6-27b/obs_react/N150"),
        ("webshop-cpu", "webshop/smollm2-135m/iwm/N32"),
        ("reference", "careful/smollm2-135m/best_agentgym/N1280"),
        ("webshop-methods", "webshop-methods/smollm2-135m/et_recall/N4"),
    ],
)
def test_preset_is_planned_without_writing_results(tmp_path, preset, cell):
    options = ["all", "-s", ROOT / "Snakefile", "--configfile", ROOT / f"config/{preset}.yaml"]
    output = Project(tmp_path, "unused").run_command([*SNAKEMAKE, *options])
    assert re.search(rf"output: results/\.store/evaluate/\w+/{cell}/seed0", output)
    assert not (tmp_path / "results").exists()


def test_module_import_plans_the_jobs_of_a_direct_run(tmp_path):
    project = Project(tmp_path, "unused")
    config = project.config | {"extends": "webshop-cpu.yaml"}
    (tmp_path / "Snakefile").write_text(
        f"module tuning:\n    snakefile: {str(ROOT / 'Snakefile')!r}\n    config: {config!r}\n"
        "use rule * from tuning as et_*\n"
    )
    expected = project.list_planned_jobs("all", extends="webshop-cpu.yaml")
    assert {"reinforce grpo_il/N2/seed0", "live lifetime/revised/seed0"} <= expected
    assert parse_model_jobs(project.run_command([*SNAKEMAKE, "et_all"])) == expected


def test_too_few_goals_fail_before_any_model_job(tmp_path, llama_directory):
    project = Project(tmp_path, llama_directory, evaluation={"goals": 9999})
    output = project.run("results/mini/tiny/et/N2/seed0/episodes.parquet", "--keep-going", fails=True)
    assert "9999" in output and "Traceback" not in output and parse_model_jobs(output) == set()
    assert "Traceback" in (tmp_path / "logs/mini/check_data.log").read_text()
