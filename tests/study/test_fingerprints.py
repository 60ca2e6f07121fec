"""Which changes give which jobs another fingerprint."""

import os
import shutil
from pathlib import Path

import pytest

from pipeline.common.errors import InputError
from pipeline.common.hashes import FileHasher
from pipeline.stages import versions
from pipeline.stages.store import ResultStore
from pipeline.study.cells import Cell, Lifetime, list_cells, list_lifetimes, list_shard_names
from pipeline.study.config import load_config
from pipeline.study.fingerprints import JobBuilder, list_code_sources, list_upstream_closure
from pipeline.study.report_jobs import ReportPlanner

PLUGIN = "import helpers.weights\nfrom pipeline.methods.il import Imitation\nclass Mine(Imitation): ...\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def create_planner(**overrides):
    config = load_config(overrides)
    return ReportPlanner(config, JobBuilder(ResultStore(Path("results")), FileHasher(), 0))


def compute_fingerprints(method="et", **overrides):
    """By rule, for one cell and a lifetime that starts from `et`."""
    planner = create_planner(**overrides)
    jobs = [planner.plan_evaluation(Cell("shop", "smollm2-135m", method, 32, 0))]
    if method == "et":
        jobs.append(planner.plan_lifetime(Lifetime("shop", "smollm2-135m", "hybrid", 0)))
    return {job.spec.rule: job.spec.fingerprint for job in list_upstream_closure(jobs)}


def list_changed_rules(before, after):
    return {rule for rule in before if before[rule] != after[rule]}


@pytest.mark.parametrize(
    ("overrides", "expected_rules"),
    [
        ({"models": {"smollm2-135m": {"batch_size": 3}}}, ""),
        ({"training": {"tokens_per_pass": 7, "gradient_checkpointing": True}}, ""),
        ({"threads": 5, "checkpoint_seconds": 1, "n": [4], "seeds": [0, 1]}, ""),
        ({"methods": {"il": {"training": {"lr": 0.5}}}, "rollouts": {"k": 9}}, ""),
        ({"evaluation": {"goals": 2}}, "evaluate"),
        ({"lifetime": {"lr": 0.5}}, "live"),
        ({"training": {"lr": 0.5}}, "train evaluate live"),
        ({"thoughts": {"max_tokens": 5}}, "think train evaluate live"),
        ({"demonstrations": {"seed": 1}}, "demonstrate think train evaluate live"),
        ({"envs": {"shop": {"seed": 1}}}, "prepare_env demonstrate think train evaluate live"),
        ({"models": {"smollm2-135m": {"revision": "0" * 40}}}, "fetch_model think train evaluate live"),
    ],
)
def test_setting_changes_the_fingerprints_of_only_the_jobs_that_use_it(overrides, expected_rules):
    assert list_changed_rules(compute_fingerprints(), compute_fingerprints(**overrides)) == {
        *expected_rules.split()
    }


def test_server_timeout_changes_no_fingerprint():
    def configure_server(**settings):
        return {"smollm2-135m": {"server": {"url": "http://localhost:1/v1", **settings}}}

    expected = compute_fingerprints(models=configure_server())
    assert compute_fingerprints(models=configure_server(timeout_seconds=1, retries=0)) == expected


def test_input_counts_by_content_and_not_by_mtime_or_path(monkeypatch):
    monkeypatch.setattr("pipeline.common.hashes.MIN_CACHED_AGE_NS", -1)
    Path("a.txt").write_text("one")
    os.utime("a.txt", (1, 1))
    (hasher := FileHasher()).hash_file(Path("a.txt"))
    hasher.save_cache()
    before = compute_fingerprints(thoughts={"prompt_file": "a.txt"})
    shutil.copy("a.txt", "b.txt")
    assert compute_fingerprints(thoughts={"prompt_file": "b.txt"}) == before
    Path("c.txt").write_text("two")
    os.utime("c.txt", (1, 1))
    Path("c.txt").replace("a.txt")
    after = compute_fingerprints(thoughts={"prompt_file": "a.txt"})
    assert list_changed_rules(before, after) == {"think", "train", "evaluate", "live"}


def test_edit_to_a_module_that_a_plugin_imports_changes_its_fingerprints(tmp_path):
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/weights.py").write_text("WEIGHT = 1")
    (tmp_path / "mine.py").write_text(PLUGIN)
    methods = {"mine": {"kind": str(tmp_path / "mine.py")}}
    before = compute_fingerprints("mine", methods=methods)
    (tmp_path / "helpers/weights.py").write_text("WEIGHT = 2")
    assert list_changed_rules(before, compute_fingerprints("mine", methods=methods)) == {"train", "evaluate"}


def test_no_built_in_kind_counts_by_its_source():
    config = load_config({"envs": {"web": {"kind": "browsergym"}}, "methods": {"best": {"kind": "expert"}}})
    entries = [*config.envs.values(), *config.methods.values(), *config.modes.values()]
    assert [path for entry in entries for path in list_code_sources(entry, "").paths] == []


def test_raised_version_changes_only_the_jobs_that_depend_on_it(monkeypatch):
    before = compute_fingerprints()
    monkeypatch.setitem(versions.KINDS, "pipeline.methods.iwm", 99)
    monkeypatch.setitem(versions.STAGES, "evaluate", ("evaluate", 99))
    assert list_changed_rules(before, compute_fingerprints()) == {"evaluate"}
    monkeypatch.setitem(versions.KINDS, "pipeline.methods.supervised", 99)
    assert list_changed_rules(before, compute_fingerprints()) == {"train", "evaluate", "live"}


def test_missing_capability_is_refused_at_planning():
    planner = create_planner()
    with pytest.raises(InputError, match=r"methods\.baseline needs an environment with baseline"):
        planner.plan_evaluation(Cell("bfcl", "smollm2-135m", "baseline", 0, 0))


def test_shard_names_do_not_depend_on_n():
    assert list_shard_names(301, 150) == ["0-150", "150-300", "300-600"] == list_shard_names(20_000, 150)[:3]
    assert list_shard_names(20_000, 150)[-1] == "19200-21600"


def test_study_adds_its_methods_and_their_controls():
    config = load_config({})
    added_cells = {*list_cells(config, ["cer"])} - {*list_cells(config, ["scaling"])}
    assert {cell.method for cell in added_cells} == {"cer_offline", "chat_act"}


def test_entries_inherit_env_and_model_from_their_start():
    first = {"kind": "et", "env": "webshop", "model": "smollm2-360m", "n": [4]}
    config = load_config(
        {
            "methods": {"first": first, "second": {"kind": "reuse", "start": "first"}},
            "modes": {"frozen": {"start": "first", "orders": [5]}},
            "studies": {"mine": ["second", "frozen"]},
        }
    )
    assert list_cells(config, ["mine"]) == [Cell("webshop", "smollm2-360m", "second", 4, 0)]
    assert list_lifetimes(config, ["mine"]) == [Lifetime("webshop", "smollm2-360m", "frozen", 5)]
