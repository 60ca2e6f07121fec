import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import tables
from pipeline.common.errors import InputError
from pipeline.importers import read_episodes, read_sources
from pipeline.records import Episode, Provenance
from tests.importers.samples import AGENTTRAJ, REACT, make_chat

ROWS = [AGENTTRAJ, AGENTTRAJ | {"item_id": "webshop_8"}]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.fixture
def expected(tmp_path):
    episodes = read_episodes(write_file(tmp_path / "plain.json", json.dumps(ROWS)))
    assert [(episode.goal, episode.source_index) for episode in episodes] == [
        ("webshop_7", 0),
        ("webshop_8", 1),
    ]
    return episodes


@pytest.mark.parametrize(
    "text",
    [LINES, "\ufeff" + LINES.replace("\n", "\r\n\r\n") + "\r\n", json.dumps(ROWS, indent=2)],
    ids=["lines", "windows", "indented"],
)
def test_json_variants_parse_equally(tmp_path, expected, text):
    assert read_episodes(write_file(tmp_path / "my épisodes.jsonl", text)) == expected


def test_react_log_tolerates_bom_crlf_and_stripped_lines(tmp_path):
    edited_text = "\ufeff" + "\r\n".join(line.rstrip() for line in REACT.split("\n"))
    (plain,), (edited,) = (
        read_episodes(write_file(tmp_path / "a.log", text)) for text in (REACT, edited_text)
    )
    assert [turn.event for turn in edited.turns] == [turn.event for turn in plain.turns]
    assert (edited.goal, edited.task, edited.reward) == (plain.goal, plain.task, plain.reward)


def test_parquet_chats_and_episode_tables(tmp_path, expected):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "chats.parquet")
    tables.write(tmp_path / "ours.parquet", Episode, expected, Provenance())
    assert read_episodes(tmp_path / "chats.parquet") == read_episodes(tmp_path / "ours.parquet") == expected


def test_hugging_face_datasets(tmp_path, expected, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    splits = {"test": datasets.Dataset.from_list(ROWS[:1]), "train": datasets.Dataset.from_list(ROWS)}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    assert read_episodes(tmp_path / "saved") == expected
    write_file(tmp_path / "repository" / "shop.jsonl", LINES)
    write_file(tmp_path / "repository" / "other.jsonl", LINES)
    assert read_episodes(f"hf:{tmp_path / 'repository'}:shop.jsonl") == expected
    with pytest.raises(InputError, match="cannot load the dataset"):
        read_episodes(f"hf:{tmp_path / 'repository'}:absent.jsonl")


def test_directory_separates_sources_and_pools_single_episode_logs(tmp_path):
    write_file(tmp_path / "many.jsonl", LINES)
    write_file(tmp_path / "README.md", "Notes")
    write_file(tmp_path / "._many.jsonl", b"\0\5")
    for name in "abc":
        write_file(tmp_path / "rollouts" / f"{name}.json", json.dumps(AGENTTRAJ))
    assert {name: len(source.episodes) for name, source in read_sources(tmp_path).items()} == {
        "many.jsonl": 2,
        "rollouts": 3,
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES + '\n{"conversations": [', "line 3, column 20: not valid JSON"),
        (
            "a.jsonl",
            LINES + '\n\n{"text": 1}',
            "line 4, field 'conversations': Field required (found 'text')",
        ),
        ("a.json", "[1, 2]", "record 1: expected an object"),
        ("a.json", "", "holds no episodes"),
        ("a.json", "goal,reward", "neither JSON nor a ReAct log"),
        ("a.json", LINES.encode("latin-1"), "not UTF-8"),
        ("a.json", json.dumps(ROWS).encode("utf-16-le"), "not UTF-8"),
        (
            "a.json",
            json.dumps([AGENTTRAJ | {"reward": 10}]),
            "record 1: the reward 10 is not between 0 and 1",
        ),
        ("a.json", json.dumps({"messages": []}), "no observation with a reply"),
        ("a.json", json.dumps({"messages": make_chat()[1:]}), "message 1: a reply with no observation"),
        ("a.json", json.dumps({"messages": make_chat(roles=("human", "robot"))}), "field 'messages.1.from'"),
        ("a.log", "\nAction: reset\nObservation: a room", "line 2: no WebShop instruction"),
        ("a.parquet", "text", "cannot be read as Parquet"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_input_error_names_file_location_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError) as error_info:
        read_episodes(write_file(tmp_path / name, content))
    assert str(error_info.value).startswith(str(tmp_path / name))
    assert message in str(error_info.value)


def test_empty_or_missing_source_raises(tmp_path):
    with pytest.raises(InputError, match="the directory has no episode table and no log"):
        read_episodes(tmp_path)
    with pytest.raises(InputError, match="no such file or directory"):
        read_episodes(tmp_path / "absent")
