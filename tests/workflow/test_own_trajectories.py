"""Training on a user's file of trajectories."""

import json

import pytest

from pipeline import tables
from pipeline.records import Episode
from tests.support import ROOT, generate_demonstrations
from tests.workflow.project import Project, parse_model_jobs

REAL = ROOT.parent / "shared/data/webshop"


def test_imported_file_trains_a_cell_without_its_held_out_goals(tmp_path, llama_directory, mini_shop):
    def format_row(episode):
        pages = [
            f"WebShop [SEP] Instruction: [SEP] {episode.task} [SEP] Search",
            *["..."] * len(episode.turns),
        ]
        replies = [f"Thought: déjà vu\nAction: {turn.action}" for turn in episode.turns]
        pairs = (zip(("user", "assistant"), pair, strict=True) for pair in zip(pages, replies, strict=False))
        return json.dumps(
            {"messages": [{"role": role, "content": text} for pair in pairs for role, text in pair]},
            ensure_ascii=False,
        )

    originals = generate_demonstrations(mini_shop, 3)
    lines = "\r\n\r\n".join(map(format_row, originals + generate_demonstrations(mini_shop, 2, "test")))
    (tmp_path / "my episodes.jsonl").write_bytes(lines.encode("utf-8-sig"))
    project = Project(
        tmp_path,
        llama_directory,
        demonstrations={"source": "my episodes.jsonl"},
        envs={"mini": {"max_steps": 15}},
    )
    assert "3 usable trajectories; removed {'held_out': 2}" in project.run(
        "results/mini/tiny/il/N3/seed0/adapter"
    )
    imported = [
        episode
        for shard in ("0-2", "2-4")
        for episode in tables.read(tmp_path / f"results/mini/expert/{shard}.parquet", Episode)
    ]
    assert {episode.goal: [turn.page for turn in episode.turns] for episode in imported} == {
        episode.goal: [turn.page for turn in episode.turns] for episode in originals
    }
    assert {turn.thought for episode in imported for turn in episode.turns} == {"déjà vu"}
    assert (
        tables.read_provenance(project.results / "il/N3/seed0/training.parquet").measures["imported_held_out"]
        == 2
    )
    output = project.run("results/mini/tiny/et/N4/seed0/adapter", fails=True)
    assert "only 3 usable trajectories" in output and parse_model_jobs(output) == set()
    output = project.run("--dry-run", "results/mini/tiny/il/N6/seed0/adapter", fails=True)
    assert "N = 6 needs as many distinct trajectories, and my episodes.jsonl has 5" in output


@pytest.mark.skipif(not REAL.exists(), reason="needs the real catalogue")
def test_agenttraj_is_rendered_in_the_compact_view_without_held_out_products(tmp_path, llama_directory):
    project = Project(
        tmp_path,
        llama_directory,
        env="webshop",
        data_dir=str(REAL),
        envs={"webshop": {"tagger": "words"}},
        evaluation={"goals": 200},
        demonstrations={"source": str(REAL / "agenttraj_500.json"), "shard_size": 500},
    )
    paths = [f"results/webshop/expert/{name}.parquet" for name in ("0-500", "evaluation")]
    project.run(*paths)
    imported, held_out = (tables.read(tmp_path / path, Episode) for path in paths)
    removed = tables.read_provenance(tmp_path / paths[0]).measures
    assert (
        removed["imported_held_out"] > 100
        and len(imported) > 200
        and len(imported) + sum(removed.values()) == 500
    )
    assert not {episode.group for episode in imported} & {episode.group for episode in held_out}
    assert sum(episode.reward for episode in imported) / len(imported) > 0.9
    assert not any("[SEP]" in turn.page for episode in imported for turn in episode.turns)
