"""The whole graph in miniature, through Snakemake."""

import json
import re
import shlex
import subprocess
import zipfile
from pathlib import Path

import datasets
import polars as pl
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from peft import AutoPeftModelForCausalLM

from pipeline import tables
from pipeline.common.settings import merge_configs
from pipeline.model.language_model import LanguageModel, load_adapter, load_hf_model
from pipeline.model.settings import ModelSettings, TrainingSettings
from pipeline.model.tokenization.stream import Example
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.trainer import Trainer
from pipeline.records import CellKey, Episode, Note
from tests.support import ROOT, compute_reference_loss, generate_random_tokens, load_default_config
from tests.workflow.project import MINIATURE, Project, parse_model_jobs, read_result_values, read_updates

STUDIES = merge_configs(load_default_config().studies, MINIATURE["studies"])


@pytest.fixture(scope="module")
def project(tmp_path_factory, llama_directory):
    project = Project(tmp_path_factory.mktemp("my études"), llama_directory)
    project.run("all", "results/mini/tiny/iwm/N2/seed0/messages.jsonl")
    return project


def test_summaries_have_every_method_and_mode_with_cost(project):
    cells, lifetimes = (
        pl.read_parquet(project.directory / f"results/{name}.parquet")
        for name in ("summary", "lifetime_summary")
    )
    assert set(cells["method"]) == {
        name for study, names in STUDIES.items() if "lifetime" not in study for name in names
    }
    assert set(cells["kind"]) >= {method.kind for method in load_default_config().methods.values()}
    assert set(lifetimes["mode"]) == {*STUDIES["lifetime"], *STUDIES["more_lifetimes"]}
    assert set(cells.filter(pl.col("eval_tokens").fill_null(0) == 0)["method"]) == {"baseline"}
    assert set(cells["goals"]) == {3}
    il, iwm = (cells.row(by_predicate=pl.col("method") == name, named=True) for name in ("il", "iwm"))
    assert (
        iwm["collect_env_steps"] > il["collect_env_steps"] > 0 == il["collect_tokens"] < iwm["collect_tokens"]
    )


@pytest.mark.parametrize("targets", [["all"], ["--cores", "8", "all", "results/scaling_curve.html"]])
def test_second_run_is_a_no_op(project, targets):
    assert "Nothing to be done" in project.run(*targets)


def test_changed_method_setting_reruns_only_that_cell(project):
    planned = project.list_planned_jobs("all", methods={"obs_act": {"training": {"lr": 0.5}}})
    assert planned == {"train obs_act/N2/seed0", "evaluate obs_act/N2/seed0"}


def test_copied_results_without_snakemake_metadata_are_current_only_under_their_settings(project, tmp_path):
    subprocess.run(["cp", "-r", project.directory / "results", tmp_path], check=True)
    copy = Project(tmp_path, project.config["models"]["tiny"]["path"])
    assert copy.list_planned_jobs("all") == set()
    assert "train il/N2/seed0" in copy.list_planned_jobs("all", training={"lr": 0.5})


@pytest.mark.parametrize("command", ["cp -r {} copy", "tar -cf - -C {} . | tar -xf - --one-top-level=copy"])
def test_copy_of_a_cell_has_real_files(project, tmp_path, command):
    cell = project.results / "et/N2/seed0"
    subprocess.run(command.format(shlex.quote(str(cell))), shell=True, cwd=tmp_path, check=True)
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))
    assert read_result_values(tmp_path / "copy") == read_result_values(cell) != {}


def test_adapter_files_follow_the_umask(project):
    modes = {path.stat().st_mode for path in (project.results / "et/N2/seed0").rglob("*.*")}
    assert modes == {(project.directory / "study.yaml").stat().st_mode}


def test_collection_cost_is_counted_once_after_start(project):
    il, grpo_il = (
        tables.read_provenance(project.results / f"{name}/N2/seed0/episodes.parquet").cost
        for name in ("il", "grpo_il")
    )
    assert grpo_il["collect_env_steps"] == il["collect_env_steps"] > 0
    project.run("results/mini/tiny/more/N2/seed0/adapter", methods={"more": {"kind": "il", "start": "il"}})
    more = tables.read_provenance(project.results / "more/N2/seed0/training.parquet").cost
    assert (more["collect_env_steps"], more["updates"]) == (il["collect_env_steps"], 2 * il["updates"])


def test_page_shows_the_configured_cells_and_not_those_on_disk(project, tmp_path):
    subprocess.run(["cp", "-r", project.directory / "results", tmp_path], check=True)
    copy = Project(tmp_path, project.config["models"]["tiny"]["path"], studies={"scaling": ["il"]})
    assert parse_model_jobs(copy.run("results/scaling_curve.html")) == set()
    assert pl.read_parquet(tmp_path / "results/summary.parquet")["method"].to_list() == ["il"]


def test_snakemake_report_has_the_pages(project, tmp_path):
    project.run("all", "--report", tmp_path / "report.zip")
    names = {Path(name).name for name in zipfile.ZipFile(tmp_path / "report.zip").namelist()}
    assert names >= {"scaling_curve.html", "lifetime.html", "index.html"}


def test_larger_n_reuses_existing_thoughts(project):
    planned = project.list_planned_jobs("results/mini/tiny/et/N4/seed0/adapter")
    assert planned == {"think experience/thoughts/2-4", "train et/N4/seed0"}


def test_training_validation_and_test_products_are_disjoint(project):
    def read_episodes(*patterns):
        return [
            episode
            for pattern in patterns
            for path in project.directory.glob(f"results/mini/{pattern}")
            for episode in tables.read(path, Episode)
        ]

    training = read_episodes("expert/[0-9]*.parquet", "tiny/lifetime/*/*/episodes.parquet")
    validation = read_episodes("expert/validation.parquet", "tiny/*/*/*/checkpoints.parquet")
    test = read_episodes("tiny/*/N*/*/episodes.parquet", "tiny/lifetime/*/*/probe.parquet")
    groups = [{episode.group for episode in part} for part in (training, validation, test)]
    assert all(groups) and sum(map(len, groups)) == len(set.union(*groups))


def test_early_experience_cells_have_equal_updates(project):
    counts = {
        len(read_updates(project.results / f"{name}/N2/seed0/training.parquet"))
        for name in ("il", "iwm", "sr", "iwm_sr", "star")
    }
    assert len(counts) == 1


def test_frozen_lifetime_saves_its_initial_adapter(project):
    start, frozen, hybrid = (
        (project.results / cell / "seed0/adapter/adapter_model.safetensors").read_bytes()
        for cell in ("et/N2", "lifetime/frozen", "lifetime/hybrid")
    )
    assert start == frozen != hybrid


def assert_plain_peft_agrees(adapter, model_directory):
    examples = [Example.completion(generate_random_tokens(20, 0), generate_random_tokens(9, 1))]
    hf_model = load_adapter(load_hf_model(ModelSettings(path="", dtype="float32"), model_directory), adapter)
    expected = Trainer(
        LanguageModel(hf_model, Tokenizer(model_directory)), TrainingSettings()
    ).compute_mean_loss(examples)
    peft_model = AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32)
    assert compute_reference_loss(peft_model, examples).item() == pytest.approx(expected, abs=1e-5)
    with peft_model.disable_adapter():
        assert compute_reference_loss(peft_model, examples).item() != pytest.approx(expected, abs=1e-4)


def test_adapter_loads_in_plain_peft_and_documents_its_prompt_format(project, llama_directory):
    adapter = project.results / "et/N2/seed0/adapter"
    assert_plain_peft_agrees(adapter, llama_directory)
    assert "    Action: search[" in (adapter / "README.md").read_text()
    assert json.loads((adapter / "pipeline.json").read_text())["agent"]["thinks"]


def test_tables_record_their_provenance(project):
    path = project.results / "et/N2/seed0/episodes.parquet"
    provenance = tables.read_provenance(path)
    assert provenance.key == CellKey("mini", "tiny", "et", 2, 0)
    assert provenance.model_revision.startswith("sha256:")
    assert provenance.task.data_checksum and provenance.task.generated
    assert provenance.settings["method"]["agent"]["max_reply_tokens"] == 6
    assert provenance.runtime.items() >= {"dtype": "float32", "device": "cpu", "threads": 1}.items()
    assert (provenance.measures["thoughts_malformed"], provenance.measures["distinct_goals"]) == (1, 2)
    assert provenance.measures["truncated_training_observations"] == 0
    assert len(provenance.used_goals) == 3  # two for training and one for early stopping
    assert not re.search(r'"/', pq.read_schema(path).metadata[b"pipeline"].decode())
    assert not list(project.directory.glob("results/.store/unfinished/*/*"))


def test_datasets_loads_every_table(project, tmp_path):
    paths = {
        path.name: path
        for path in project.directory.glob("results/[!.]*/**/*.parquet")
        if pq.read_metadata(path).num_rows
    }
    assert len(paths) > 8
    for path in [*paths.values(), *project.directory.glob("results/*.parquet")]:
        dataset = datasets.Dataset.from_parquet(str(path), cache_dir=tmp_path)
        assert len(dataset) == pq.read_metadata(path).num_rows


def test_training_examples_are_exported_as_messages(project):
    rows = [
        json.loads(line)["messages"]
        for line in (project.results / "iwm/N2/seed0/messages.jsonl").read_text().splitlines()
    ]
    assert {tuple(message["role"] for message in row) for row in rows} == {("user", "assistant")}
    actions = [row[1]["content"] for row in rows if row[1]["content"].startswith("Action:")]
    demonstrations = tables.read(project.directory / "results/mini/expert/0-2.parquet", Episode)
    expert_actions = {f"Action: {turn.action}" for episode in demonstrations for turn in episode.turns}
    assert 0 < len(actions) < len(rows) and set(actions) <= expert_actions


def test_unknown_method_in_target_path_gets_a_suggestion(project):
    assert "did you mean 'obs_act'" in project.run(
        "-n", "results/mini/tiny/obs_akt/N2/seed0/episodes.parquet", fails=True
    )


def test_unknown_config_key_fails_before_any_job(project):
    output = project.run("all", training={"learning_rank": 3}, fails=True)
    assert "unknown key 'learning_rank'" in output and "Traceback" not in output and "localrule" not in output


@pytest.mark.parametrize("quantization", [None, "nf4"])
def test_every_stage_runs_on_a_hybrid_model(tmp_path, model_directories, quantization):
    project = Project(tmp_path, model_directories["qwen"], models={"tiny": {"quantization": quantization}})
    cells = ["iwm_sr/N2", "star/N2", "grpo_il/N2", "cer_offline/N2", "lifetime/cer_ccd"]
    project.run(*(f"results/mini/tiny/{cell}/seed0/episodes.parquet" for cell in cells))
    for cell in cells:
        assert len(tables.read(project.results / cell / "seed0/episodes.parquet", Episode)) == 3
    assert tables.read(project.results / "experience/reflections/k3/0-2.parquet", Note)
    assert all(
        update.loss > 0
        for update in read_updates(project.results / "lifetime/cer_ccd/seed0/training.parquet")
    )
    if not quantization:
        assert_plain_peft_agrees(project.results / "et/N2/seed0/adapter", model_directories["qwen"])


def test_documented_method_plugin_trains_and_reruns_when_edited(tmp_path, llama_directory):
    page = (ROOT / "docs/adding-a-method.md").read_text()
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)))  # the first of each language
    (tmp_path / "last_action.py").write_text(blocks["python"])
    project = Project(tmp_path, llama_directory, **yaml.safe_load(blocks["yaml"]))
    other = "results/mini/tiny/et_no_thoughts/N2/seed0/training.parquet"
    project.run("results/summary.parquet", other)
    assert pl.read_parquet(tmp_path / "results/summary.parquet")["method"].to_list() == ["last_action"]
    weighted, unweighted = (
        read_updates(project.results / "last_action/N2/seed0/training.parquet")[0],
        read_updates(tmp_path / other)[0],
    )
    assert weighted.supervised_tokens == unweighted.supervised_tokens and weighted.loss != pytest.approx(
        unweighted.loss
    )

    (tmp_path / "last_action.py").write_text(blocks["python"].replace("[-1]", "[0]"))
    planned = project.list_planned_jobs("results/summary.parquet", other)
    assert planned == {"train last_action/N2/seed0", "evaluate last_action/N2/seed0"}


def test_two_processes_give_the_losses_of_one(tmp_path, llama_directory):
    shared = {"kind": "obs_act", "training": {"batch_size": 2, "max_epochs": 3, "patience": 3}}
    project = Project(
        tmp_path,
        llama_directory,
        methods={"one": shared, "two": merge_configs(shared, {"training": {"processes": 2}})},
    )
    project.run(*(f"results/mini/tiny/{name}/N2/seed0/adapter" for name in ("one", "two")))
    one, two = (
        read_updates(project.results / f"{name}/N2/seed0/training.parquet") for name in ("one", "two")
    )
    assert [update.loss for update in two] == pytest.approx([update.loss for update in one], rel=1e-4)
    assert two[-1].validation_loss == pytest.approx(one[-1].validation_loss, rel=1e-4)
    assert (tmp_path / "logs/mini/tiny/two/N2/seed0/train.log").read_text().count("done in") == 2


def test_publish_runs_the_study_although_published_files_exist(tmp_path, llama_directory):
    (tmp_path / "docs").mkdir()
    for name in ("summary.csv", "comparisons.csv", "scaling_curve.svg"):
        (tmp_path / "docs" / name).touch()
    clone = Project(tmp_path, llama_directory, publish={"folder": "docs", "studies": []})
    assert "evaluate il/N2/seed0" in clone.list_planned_jobs("publish")
