import os
import subprocess
import sys

import pytest
import yaml
from snakemake import cli as snakemake_cli
from snakemake.utils import available_cpu_count

from pipeline.cli.main import main
from tests.support import ROOT

ALL_CORES = available_cpu_count()
CLUSTER_PROFILE = {"executor": "slurm", "jobs": 50}


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SNAKEMAKE_PROFILE", raising=False)
    monkeypatch.setattr(sys, "argv", ["snakemake"])


@pytest.fixture
def write_profile(tmp_path):
    def write(values, name="site"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.yaml").write_text(yaml.safe_dump(values))
        return str(tmp_path / name)

    return write


def parse_options(*arguments):
    sys.argv[1:] = ["--snakefile", str(ROOT / "Snakefile"), *arguments]
    options = snakemake_cli.parse_args(None)[1]
    assert options.rerun_incomplete, "the default profile was not read"
    return options


@pytest.mark.parametrize(
    ("arguments", "expected_cores"),
    [
        ("", ALL_CORES),
        ("--profile none", ALL_CORES),
        ("--cores 97", 97),
        ("-kj 50 --executor slurm", None),
        ("-j 50 -- all", None),
    ],
)
def test_cores_without_site_profile(arguments, expected_cores):
    assert parse_options(*arguments.split()).cores == expected_cores


@pytest.mark.parametrize("from_environment", [False, True])
@pytest.mark.parametrize(
    ("profile", "expected_cores"),
    [
        (CLUSTER_PROFILE, None),
        (CLUSTER_PROFILE | {"cores": 512}, 512),
        ({"__use_yte__": True, "cores": "?90 + 7"}, 97),
        ({"keep-going": True}, ALL_CORES),
    ],
)
def test_cores_with_site_profile(write_profile, monkeypatch, profile, expected_cores, from_environment):
    directory = write_profile(profile)
    if from_environment:
        monkeypatch.setenv("SNAKEMAKE_PROFILE", directory)
    arguments = [] if from_environment else ["--profile", directory]
    assert parse_options(*arguments).cores == expected_cores


def test_cores_of_earlier_profile_survive_later_profile(write_profile):
    first, second = write_profile({"cores": 97}, "first"), write_profile({"keep-going": True}, "second")
    assert parse_options("--profile", first, "--profile", second).cores == 97


def test_experience_tuning_command_uses_site_cores(write_profile, monkeypatch):
    received_cores = []
    monkeypatch.setattr(snakemake_cli, "args_to_api", lambda options, _: received_cores.append(options.cores))
    with pytest.raises(SystemExit):
        main(["--profile", write_profile({"cores": 97})])
    assert received_cores == [97]


def test_planned_jobs_get_threads_and_resources_of_site_profile(write_profile):
    threads = os.cpu_count() + 7
    profile = {
        "cores": 4 * threads,
        "set-threads": {"train": threads},
        "set-resources": {"train": {"mem_mb": 12345}},
    }
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--snakefile", ROOT / "Snakefile"]
    output = subprocess.check_output(
        [*command, "--profile", write_profile(profile)], stderr=subprocess.STDOUT, text=True
    )
    assert f"threads: {threads}\n" in output
    assert "mem_mb=12345" in output
