"""Files of format 2. Every later release must read the same values; never regenerate the files."""

from pathlib import Path

import pytest
import torch

from pipeline import tables
from pipeline.model.tokenization.stream import Example, TokenStream
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.records import (
    Branch,
    CellKey,
    Episode,
    Memory,
    MethodSpec,
    Note,
    Provenance,
    TaskSpec,
    Turn,
    Update,
)

FORMAT_2 = Path(__file__).parent / "stored/format2"

TURN = Turn(
    page="Results",
    action="click[2]",
    thought="It matches.",
    reply="Action: click[2]",
    page_kind="results",
    valid=True,
    event="open",
    subject="mug",
    rank=2,
    prompt_tokens=30,
    generated_tokens=5,
    reward=0.5,
    terminated=True,
    truncated=False,
    policy_observation="OK.",
    dropped_page_tokens=7,
)
EPISODE = Episode(
    goal="goal_1",
    task="Find a café mug",
    turns=[Turn("Search", None), TURN],
    status="env_error",
    reward=0.5,
    success=False,
    group="mugs",
    template="purchase",
    details={"best_reward": 1.0},
    error="timeout",
    final_page="Done",
    demonstration_index=-1,
    lifetime_index=2,
    iteration=3,
    source_index=4,
)
RECORDS = [
    EPISODE,
    Branch(0, 1, "click[1]", "policy", True, "Product", "Opened a product."),
    Note(0, 1, "It matches.", "kept", ["too_long"]),
    Update(1, "imitation", 2.5, 100, 10, 0.25, validation_loss=3.0, reward=0.5, kept=True),
    Memory(0, "skill", "Search", "Repeat the options.", "kept"),
]
PROVENANCE = Provenance(
    CellKey("mini", "tiny", "iwm", 2, 0),
    MethodSpec("iwm", "early_experience", start="et", control="il", k=8, history=2, memory=False),
    TaskSpec("test", "compact", False, True, "2a0069e1", {"products": 60}),
    settings={"training": {"rank": 2}},
    cost={"train_tokens": 100},
    measures={"distinct_goals": 2},
    code_version="stored",
    fingerprint="0123abcd",
    model_revision="12fd25",
    runtime={"dtype": "float32"},
    used_goals=["goal_0"],
)
EXAMPLE = Example([1, 2], [0.0, 1.0], 7, {"advantage": [0.5]})


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_format_2_table_is_read_without_loss(record):
    path = FORMAT_2 / f"{type(record).__name__.lower()}.parquet"
    assert tables.read(path, type(record)) == [record]
    assert tables.read_arrow(path, type(record)).equals(tables.to_arrow(type(record), [record]))
    assert tables.read_provenance(path) == PROVENANCE


def test_format_2_checkpoint_is_read_without_loss():
    checkpoint = CheckpointManager(FORMAT_2 / "job.checkpoint", "stored", 0, is_main_process=False)
    assert checkpoint.open_section("batches", "hash").load() == {"results": {1: EPISODE}}
    state = checkpoint.load()
    assert (state["records"], state["example"]) == (RECORDS, EXAMPLE)
    assert torch.equal(state["weights"], torch.arange(3.0))
    stream = TokenStream([], window=16, reserve=2)
    stream.load_state_dict(state["stream"])
    assert stream.build_examples() == [Example([1, 2, 3, 4], [0.0, 0.0, 0.0, 1.0])]
