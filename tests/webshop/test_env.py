import os
import random
import subprocess
import sys
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from pipeline.common.errors import InputError
from pipeline.envs.webshop import SETTINGS, make
from tests.webshop.catalogues import (
    SAMPLE_TASK,
    VIEWS,
    build_sample_products,
    run_actions,
    write_sample_catalogue,
)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("view", VIEWS)
def test_gymnasium_check_env_passes(isolated_cache, view):
    check_env(gymnasium.make("pipeline:WebShop-v0", catalogue="generated", products=60, view=view).unwrapped)


@pytest.mark.parametrize("view", VIEWS)
def test_branch_matches_parent_and_does_not_mutate_it(open_real_env, view):
    env, reference_env, rng = open_real_env(view), open_real_env(view), random.Random(0)
    for goal in env.goals("train")[:30]:
        for instance in (env, reference_env):
            instance.reset(options={"goal": goal})
        while env.page_kind != "done":
            queries = (
                [f"search[{env.task}]", "search[<r>]"]
                if ("search[", "]") in env.list_action_templates()
                else []
            )
            actions = env.list_admissible_actions() + queries
            assert [
                env.normalize_action(action) for action in env.list_admissible_actions()
            ] == env.list_admissible_actions()
            results_by_action = {
                action: env.branch().step(action) for action in rng.sample(actions, min(4, len(actions)))
            }
            assert all(result[4]["valid"] for result in results_by_action.values())
            action = rng.choice(list(results_by_action))
            assert env.step(action) == reference_env.step(action) == results_by_action[action]
        assert env.outcome() == reference_env.outcome()


def test_outcome_has_reward_components(open_sample_env):
    env = open_sample_env()
    run_actions(env, "search[rug]", "click[b0rug]", "click[café]")
    assert (env.outcome().reward, env.outcome().details, env.outcome().best_reward) == (
        0,
        {"best_reward": 1},
        1,
    )
    assert env.step("click[buy now]")[1:3] == (0.75, True)
    outcome = env.outcome()
    assert (outcome.reward, outcome.success, outcome.group, outcome.template) == (
        0.75,
        False,
        "B0RUG",
        "garden",
    )
    components = dict(type=1, attribute_hits=1, attributes=1, option_hits=1, options=2, price_ok=1)
    assert outcome.details == components | dict(exact=0, target_bought=1, best_reward=1)
    assert env.summarize_step() == "Bought wool rug $12-16 with café."
    assert env.step("search[rug]")[1:3] == (0, True), "a step after the purchase has reward 0"


def test_task_option_overrides_max_price(open_sample_env):
    env = open_sample_env()
    run_actions(
        env, "search[rug]", "click[b0rug]", "click[buy now]", task=SAMPLE_TASK.replace("40.00", "10.00")
    )
    assert (env.outcome().details["price_ok"], env.outcome().best_reward) == (0, 0.75)
    assert env.goal_for("Find me a piano") is None
    with pytest.raises(InputError, match="not 'Find me a piano'"):
        env.reset(options={"goal": 0, "task": "Find me a piano"})
    with pytest.raises(InputError, match="webshop_0 to webshop_23"):
        env.reset(options={"goal": "webshop_24"})


def test_goal_split_all_reproduces_original_off_by_one(open_sample_env):
    env = open_sample_env()
    env.reset(seed=0)
    goal_counts = Counter(env.reset(options={"goal_split": "all"})[1]["goal"] for _ in range(1000))
    assert set(goal_counts) == {f"webshop_{position}" for position in range(1, 24)}
    assert goal_counts.most_common(1)[0][0] == "webshop_23"


def test_make_caches_prepared_data_by_content(isolated_cache, tmp_path, monkeypatch):
    first = make(write_sample_catalogue(tmp_path / "a"), tagger="words")
    with monkeypatch.context() as patch:
        patch.setattr(SETTINGS, "prepare", lambda *_: pytest.fail("prepared twice"))
        second_env = make(write_sample_catalogue(tmp_path / "b"), tagger="words", view="compact")
    assert second_env.get_labels()["data_checksum"] == first.get_labels()["data_checksum"]
    assert len(list((tmp_path / "a").iterdir())) == 2, "nothing is written beside the sources"
    assert (
        make(
            write_sample_catalogue(tmp_path / "a", build_sample_products()[:-1]), tagger="words"
        ).get_labels()["products"]
        == 12
    )


def test_concurrent_make_prepares_once_without_slow_imports(isolated_cache):
    script = (
        "import sys; from pipeline.envs.webshop import make;"
        "assert not {'bm25s', 'scipy', 'pyarrow', 'httpx', 'huggingface_hub'} & set(sys.modules);"
        "env = make(catalogue='generated'); print(env.reset(seed=1), env.step('search[red wool hat]'));"
        "assert not {'spacy', 'torch'} & set(sys.modules)"
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", script], stdout=subprocess.PIPE, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    ]
    first, second = (process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert first == second
    assert len(list(isolated_cache.rglob("manifest.json"))) == 1


def test_data_settings_ignore_play_only_fields():
    compact = SETTINGS(view="compact", title_words=3, max_steps=9, seed=2)
    assert compact.get_data_settings() == SETTINGS(seed=2) != SETTINGS()


def sample_goals(env, **options):
    env.reset(seed=0)
    return {env.reset(options=options)[1]["goal"] for _ in range(1000)}


@pytest.mark.parametrize(
    ("keywords", "options", "expected_split"),
    [
        ({}, {}, "train"),
        ({"goal_split": "validation"}, {}, "validation"),
        ({"goal_split": "all"}, {"goal_split": "test"}, "test"),
    ],
)
def test_reset_samples_from_goal_split(isolated_cache, tmp_path, keywords, options, expected_split):
    env = gymnasium.make(
        "pipeline:WebShop-v0", data_dir=write_sample_catalogue(tmp_path), tagger="words", **keywords
    )
    assert sample_goals(env, **options) == set(env.unwrapped.goals(expected_split))


def test_goal_split_option_applies_to_one_reset(open_sample_env):
    env = open_sample_env()
    env.reset(options={"goal_split": "test"})
    assert sample_goals(env) == set(env.goals("train"))


def test_split_sampling_is_proportional_to_goal_weights(open_generated_env):
    goal_table = open_generated_env()._goals
    positions = goal_table.splits["validation"]
    weights = goal_table._table["weight"][positions]
    counts = Counter(goal_table.sample_position(uniform, "validation") for uniform in np.arange(0, 1, 1e-4))
    assert weights.max() > 1.5 * weights.min()
    assert [counts[position] for position in positions] == pytest.approx(1e4 * weights / weights.sum(), abs=1)


def test_unknown_goal_split_is_rejected(isolated_cache, open_sample_env):
    with pytest.raises(InputError, match=r"goal_split='tset' is not a split: did you mean 'test'"):
        make(catalogue="generated", products=60, goal_split="tset")
    with pytest.raises(InputError, match="goal_split='agentgym' is not a split"):
        open_sample_env().reset(options={"goal_split": "agentgym"})
