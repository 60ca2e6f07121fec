"""Results are never stale, lost or mixed. These studies run a scripted policy, which needs no model."""

import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

from pipeline import tables
from pipeline.cli.clean import run_clean
from pipeline.common.errors import InputError
from pipeline.envs.webshop.generate import generate_entries, write_raw_files
from pipeline.records import Episode
from tests.workflow.project import ROOT, Project, read_result_values, request_failure, start_hanging_run

SUMMARY = "results/summary.parquet"
CELL = "results/mini/tiny/mine/N0/seed0/episodes.parquet"
TWO_GOALS = {"evaluation": {"goals": 2}}


def create_project(directory):
    shutil.copy(Path(__file__).with_name("interruptible.py"), directory)
    methods = {"mine": {"kind": "interruptible.py:InterruptibleBaseline"}}
    return Project(directory, "unused", methods=methods, studies={"scaling": ["baseline", "mine"]})


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    create_project(directory := tmp_path_factory.mktemp("finished")).run(SUMMARY)
    return directory


@pytest.fixture
def project(finished_directory, tmp_path):
    project = create_project(tmp_path)
    project.run_command(["cp", "-a", finished_directory / "results", finished_directory / ".snakemake", "."])
    return project


def read_goal_counts(project):
    return pl.read_parquet(project.directory / SUMMARY)["goals"].to_list()


def read_values(project):
    return read_result_values(project.directory / "results")


def test_failed_rerun_keeps_all_old_results_and_the_next_run_replaces_them(project):
    old_values = read_values(project)
    with request_failure(project):
        output = project.run(SUMMARY, "--keep-going", fails=True, **TWO_GOALS)
    assert "[play_script mini/tiny/baseline/N0/seed0] done" in output
    assert read_values(project) == old_values
    assert "Traceback" in (project.directory / "logs/mini/tiny/mine/N0/seed0/play_script.log").read_text()
    project.run(SUMMARY, **TWO_GOALS)
    assert read_goal_counts(project) == [2, 2]


def test_earlier_settings_are_restored_without_a_job_until_clean_deletes_them(project, capsys):
    old_values, other_shop = read_values(project), {"envs": {"mini": {"seed": 1}}}
    project.run(CELL, **other_shop)
    # What was derived from the other catalogue is no longer shown beside the new one.
    assert read_values(project).keys() == {CELL.removeprefix("results/")}
    assert "done in" not in project.run(SUMMARY)
    assert read_values(project) == old_values

    run_clean(["-d", str(project.directory)])
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1:3] for line in lines[:-1]] == [
        ["play_script", "mini/tiny/mine/N0/seed0"],
        ["prepare_env", "mini"],
    ]
    run_clean(["-d", str(project.directory), "--delete"])
    assert "Nothing to be done" in project.run(SUMMARY)
    assert "prepare_env" in project.run(CELL, "--dry-run", **other_shop)


def test_forced_target_runs_again_and_survives_failure(project):
    old_values = read_values(project)
    with request_failure(project):
        project.run("--force", CELL, fails=True)
    assert "done in" not in project.run(SUMMARY)
    assert read_values(project) == old_values
    assert project.run("--force", CELL).count("done in") == 1
    assert not (project.directory / "results/displaced").exists()


def test_second_run_and_clean_are_refused_while_a_run_is_active(project):
    with start_hanging_run(project, SUMMARY, **TWO_GOALS) as process:
        assert "another run is using this directory" in project.run(CELL, fails=True)
        with pytest.raises(InputError, match="another run"):
            run_clean(["-d", str(project.directory), "--delete"])
    assert (process.returncode, read_goal_counts(project)) == (0, [2, 2])


def test_file_overwritten_in_place_is_rebuilt_and_a_replaced_file_is_kept(project):
    old_values = read_values(project)
    (project.directory / CELL).write_text("written through the hard link")
    (replaced_path := project.directory / CELL.replace("mine", "baseline")).unlink()
    replaced_path.write_text("the user's")
    project.run(SUMMARY)
    (displaced_path,) = project.directory.glob("results/displaced/**/episodes.parquet")
    assert displaced_path.read_text() == "the user's"
    shutil.rmtree(project.directory / "results/displaced")
    assert read_values(project) == old_values


def test_user_catalogue_survives_forceall_and_delete_all_output(tmp_path):
    data_directory = tmp_path / "data/webshop"
    data_directory.mkdir(parents=True)
    files = {"products": "items_shuffle_1000.json", "attributes": "items_ins_v2_1000.json"}
    write_raw_files({role: data_directory / name for role, name in files.items()}, generate_entries(60, 0))
    contents = {path: path.read_bytes() for path in data_directory.iterdir()}
    project = Project(tmp_path, "unused", envs={"mini": {"catalogue": "small", "tagger": "words"}})
    for options in ([], ["--forceall"], ["--delete-all-output"]):
        project.run("results/mini/data", *options)
        assert {path: path.read_bytes() for path in data_directory.iterdir()} == contents


def test_format1_results_are_moved_aside_and_can_be_imported(tmp_path):
    project, fixture_path = create_project(tmp_path), next(ROOT.glob("tests/**/format1/episode.parquet"))
    for name in (CELL, "results/mini/expert/0-2.parquet"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(fixture_path, tmp_path / name)
    (tmp_path / "results/notes.txt").write_text("the user's")
    assert "play_script" in project.run(CELL, "--dry-run") and not (tmp_path / "results/format1").exists()
    project.run(CELL)
    assert (tmp_path / CELL.replace("results", "results/format1")).read_bytes() == fixture_path.read_bytes()
    assert tables.read_provenance(tmp_path / CELL).fingerprint and (tmp_path / "results/notes.txt").exists()
    project.run("results/imported/behavior.html", episodes="results/format1")
    imported = tables.read(tmp_path / "results/imported/episodes.parquet", Episode)
    assert len(imported) == 2 * len(tables.read(fixture_path, Episode))


def test_publish_copies_its_files_and_restores_edited_ones(project):
    publish = {"publish": {"folder": "docs", "studies": []}}
    project.run("publish", **publish)
    expected = (path := project.directory / "docs/summary.csv").read_text()
    path.write_text("edited")
    project.run("publish", **publish)
    assert path.read_text() == expected and "baseline" in expected


def test_custom_study_target_builds_pages_of_only_its_entries(project):
    project.run("my_study_all", studies={"my_study": ["mine"]})
    assert pl.read_parquet(project.directory / SUMMARY)["method"].to_list() == ["mine"]
    assert (project.directory / "results/index.html").exists()


@pytest.mark.parametrize("prefix", ["", "agents"])
def test_module_import_builds_a_study_through_a_parent_rule(tmp_path, prefix):
    project = create_project(tmp_path)
    config = project.config | {"studies": {"scaling": ["baseline"], "extra": ["mine"]}}
    (tmp_path / "Snakefile").write_text(
        f"module tuning:\n    snakefile: {str(ROOT / 'Snakefile')!r}\n"
        f"    config: {config!r}\n    prefix: {prefix!r}\n"
        "use rule * from tuning as et_*\n"
        "rule parent:\n    input: rules.et_extra_all.input\n"
    )
    command = [sys.executable, "-m", "snakemake", "parent", "--cores", "1"]
    project.run_command(command)
    assert pl.read_parquet(tmp_path / prefix / SUMMARY)["method"].to_list() == ["mine"]
    assert "Nothing to be done" in project.run_command(command)
