import json
import re
from collections import Counter
from itertools import combinations

import pytest
from pydantic import ValidationError

from pipeline.common.errors import InputError
from pipeline.envs.webshop import SETTINGS, make
from pipeline.envs.webshop.goals import normalize_instruction
from pipeline.envs.webshop.splits import SPLIT_PRIORITY, read_goal_ids
from tests.webshop.catalogues import build_raw_product, write_sample_catalogue


def list_products_and_tasks(env, split):
    """Return (target asin, instruction) for each goal of `split`."""
    pairs = []
    for goal in env.goals(split):
        env.reset(options={"goal": goal})
        pairs.append((env.outcome().group, env.task))
    return pairs


def test_agentgym_split_matches_published_goals(real_data_directory, isolated_cache):
    env = make(real_data_directory, split="agentgym", tagger="words")
    env.reset(options={"goal": "webshop_6"})
    assert re.fullmatch(
        r".* men's shorts .* navy, and size: x-large, and price lower than 50.00 dollars", env.task
    )
    listed_ids = json.loads((real_data_directory / "agentgym_webshop_test.json").read_text())
    assert set(env.goals("test")) == {entry["item_id"] for entry in listed_ids}
    assert [len(env.goals(split)) for split in SPLIT_PRIORITY] == [200, 200, 3930]
    assert len({product for product, _ in list_products_and_tasks(env, "test")}) == 91
    solvable_count = 0
    for goal in env.goals("test"):
        env.reset(options={"goal": goal})
        solvable_count += env.outcome().best_reward == 1
    assert solvable_count == 188
    env.reset(options={"goal": 6909})
    with pytest.raises(InputError):
        env.reset(options={"goal": 6910})


@pytest.mark.parametrize("fixture_name", ["open_real_env", "open_generated_env"])
def test_default_splits_share_no_product_and_no_instruction(request, fixture_name):
    env = request.getfixturevalue(fixture_name)()
    pairs = {split: list_products_and_tasks(env, split) for split in SPLIT_PRIORITY}
    for first, second in combinations(pairs.values(), 2):
        assert not {product for product, _ in first} & {product for product, _ in second}
        assert not {normalize_instruction(task) for _, task in first} & {
            normalize_instruction(task) for _, task in second
        }
    assert len({product for product, _ in pairs["test"][:100]}) == 100
    assert max(Counter(product for product, _ in pairs["test"][:200]).values()) <= 3


def test_ambiguous_instruction_resolves_to_held_out_goal(open_generated_env):
    env = open_generated_env()
    assert env.get_labels()["overlap_removed"] > 0
    for split in SPLIT_PRIORITY:
        assert {env.goal_for(task.upper()) for _, task in list_products_and_tasks(env, split)} <= set(
            env.goals(split)
        )


def test_goal_set_changes_order_and_seed_does_not_change_split(isolated_cache, tmp_path):
    write_sample_catalogue(tmp_path)

    def get_test_split(**entry):
        env = make(tmp_path, tagger="words", **entry)
        return env.goals("test"), {product for product, _ in list_products_and_tasks(env, "test")}

    assert (
        get_test_split()
        == get_test_split(seed=5)
        != get_test_split(goals="word2world")
        == get_test_split(goals="verl-agent", seed=42)
    )
    assert get_test_split()[1] == get_test_split(goals="word2world")[1]


def test_sixty_product_catalogue_has_goals_in_every_split(isolated_cache):
    for seed in range(5):
        env = make(catalogue="generated", products=60, seed=seed)
        assert min(len(env.goals(split)) for split in SPLIT_PRIORITY) >= 4


def test_human_goals_with_official_and_eto_splits(real_data_directory, isolated_cache, tmp_path):
    with pytest.raises(InputError, match=r"split: official leaves no validation goal.* 13 goals"):
        make(real_data_directory, goals="human", split="official", tagger="words")

    # The full catalogue is unavailable, so each product with an instruction gets a stub.
    human = (real_data_directory / "items_human_ins.json").read_text()
    write_sample_catalogue(tmp_path, [build_raw_product(asin, "Thing") for asin in json.loads(human)])
    (tmp_path / "items_human_ins.json").write_text(human)
    env = make(tmp_path, goals="human", split="official", tagger="words")
    assert sorted(int(goal[8:]) for goal in env.goals("test")) == list(range(500))
    assert (
        sum(len(env.goals(split)) for split in SPLIT_PRIORITY) + env.get_labels()["overlap_removed"] == 12_087
    )

    files = {name: real_data_directory / f"eto_{name}_indices.json" for name in ("train", "test")}
    env = make(tmp_path, goals="human", split=files, tagger="words")
    assert len(env.goals("test")) == 200
    assert not set(env.goals("train")) & set(env.goals("test"))
    listed_count = len(set(json.loads(files["train"].read_text())))
    assert len(env.goals("train")) == listed_count - env.get_labels()["overlap_removed"] <= listed_count - 21


def test_unlisted_goals_go_to_train_and_validation(isolated_cache, tmp_path):
    (id_file := write_sample_catalogue(tmp_path) / "held out.json").write_text("[3, 1]")
    env = make(tmp_path, goals="agentgym", split={"test": id_file}, tagger="words")
    assert set(env.goals("test")) == {"webshop_1", "webshop_3"}
    all_goals = [goal for split in SPLIT_PRIORITY for goal in env.goals(split)]
    assert len(all_goals) == len(set(all_goals)) == 24 - env.get_labels()["overlap_removed"]
    with pytest.raises(InputError, match=r"held out\.json leaves no train goal"):
        make(tmp_path, goals="agentgym", split={"test": id_file, "train": id_file}, tagger="words")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("agentgym.json", '[{"item_id": "webshop_7"}, {"item_id": "webshop_2"}]'),
        ("eto.json", "\ufeff[7,\r\n 2, 7]\r\n\r\n"),
        ("lines.jsonl", '{"item_id": "webshop_7"}\r\n\r\n"webshop_2"\r\n'),
        ("typed.txt", "\ufeffwebshop_7 \n\n 2"),
    ],
)
def test_id_file_formats(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_goal_ids(tmp_path / name, 10).tolist() == [7, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[1, 10]", "entry 2: 10 is not a goal id"),
        ('[{"item_id": "alfworld_1"}]', "entry 1: 'alfworld_1' is not a goal id"),
        ("[]", "lists no goal ids"),
        ("[1,", "line 1 column 4"),
        ('{"test": [1]}', "expected a JSON list"),
    ],
)
def test_invalid_id_file_error_names_file_and_entry(tmp_path, content, message):
    (tmp_path / "ids.json").write_text(content)
    with pytest.raises(InputError, match=rf"ids\.json.*{message}"):
        read_goal_ids(tmp_path / "ids.json", 10)


@pytest.mark.parametrize("entry", [{"goals": "word2world"}, {"catalogue": "generated"}, {"products": 500}])
def test_agentgym_split_requires_agentgym_goal_order(entry):
    with pytest.raises(ValidationError, match="split: agentgym needs"):
        SETTINGS(split="agentgym", **entry)


def test_products_plus_agentgym_holds_out_both(open_real_env, real_data_directory, isolated_cache):
    env = make(real_data_directory, split="products+agentgym", tagger="words")
    listed_ids = {
        entry["item_id"]
        for entry in json.loads((real_data_directory / "agentgym_webshop_test.json").read_text())
    }
    assert set(env.goals("agentgym")) == listed_ids and env.goals("test") == open_real_env().goals("test")
    training_goals = {*env.goals("train"), *env.goals("validation")}
    for goal in listed_ids:
        env.reset(options={"goal": goal})
        assert not {goal, env.goal_for(env.task)} & training_goals


def test_id_file_requires_explicit_goal_order():
    split = {"test": "ids.json"}
    for entry in ({"split": split}, SETTINGS().model_dump(mode="json") | {"split": split}):
        with pytest.raises(ValidationError, match=r"ids\.json, so `goals` must be set.*different goals"):
            SETTINGS.model_validate(entry)
    settings = SETTINGS(split=split, goals="agentgym")
    for exclude_defaults in (False, True):
        dump = settings.get_data_settings().model_dump(mode="json", exclude_defaults=exclude_defaults)
        assert SETTINGS.model_validate(dump) == settings
