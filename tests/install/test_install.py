import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from functools import partial
from pathlib import Path

import polars as pl
import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def run_command(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr


@pytest.fixture
def repository(tmp_path):
    """A new git repository with the current contents of the working tree."""
    directory = tmp_path / "repository"
    for name in run_command(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name, follow_symlinks=False)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        run_command("git", *command.split(), cwd=directory)
    return directory


def install_package(requirement, venv_directory):
    """Install into a venv that shares this one's dependencies, but not its editable install of the checkout."""
    venv.create(venv_directory)
    python = venv_directory / "bin/python"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv_directory}))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return venv_directory / "bin/experience-tuning"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_in_empty_directory(source, repository, tmp_path):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        [requirement] = tmp_path.glob("*.whl")
    executable = install_package(requirement, tmp_path / "venv")
    shutil.rmtree(repository)
    study_directory = tmp_path / "my study"
    study_directory.mkdir()
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": ""}
    run_cli = partial(run_command, executable, cwd=study_directory, env=variables)

    assert "default, gpu, slurm" in run_cli("--help")
    assert "Goal webshop_6" in run_cli("play", "--goal", "webshop_6", input="")

    run_cli("init")
    config_file = study_directory / "config.yaml"
    config_file.write_text(re.sub(r"\n  goals: \d+", "\n  goals: 5", config_file.read_text()))
    output = run_cli("results/shop/expert/evaluation.parquet", "--cores", "1")
    assert str(tmp_path / "venv") in output and str(ROOT / "Snakefile") not in output
    assert len(pl.read_parquet(study_directory / "results/shop/expert/evaluation.parquet")) == 5

    # Presets and profiles resolve by name, and --configfile replaces config.yaml.
    config_file.write_text("not: valid")
    arguments = "all --dry-run --workflow-profile gpu --configfile config/config.yaml"
    assert "gpu=1" in run_cli(*arguments.split())
