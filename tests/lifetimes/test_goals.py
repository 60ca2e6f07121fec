"""The goals of a lifetime and of its probe."""

import pytest

from pipeline.agents.settings import AgentSettings
from pipeline.common.errors import InputError
from pipeline.lifetimes.goals import select_lifetime_goals
from pipeline.lifetimes.nothing import Frozen
from pipeline.lifetimes.runner import LifetimeRunner
from tests.support import create_scripted_context, generate_demonstrations


@pytest.fixture
def context(mini_shop, llama_directory):
    return create_scripted_context(mini_shop, llama_directory, lambda request: "Action: a[1]\n", 1)


@pytest.fixture
def demonstrations(mini_shop):
    return generate_demonstrations(mini_shop, 3) + generate_demonstrations(mini_shop, 2, "validation")


def create_runner(context, **settings):
    return LifetimeRunner(context, None, Frozen(**settings), AgentSettings())


def test_seeds_permute_the_same_undemonstrated_training_goals(context, demonstrations):
    first = select_lifetime_goals(context.env, demonstrations, 8)
    second = select_lifetime_goals(context.env, demonstrations, 8, seed=1)
    assert first != second and set(first) == set(second)
    assert set(first) <= set(context.env.goals("train")) - {episode.goal for episode in demonstrations}


def test_too_few_lifetime_goals_raise_input_error(context):
    goal_count = len(context.env.goals("train"))
    with pytest.raises(
        InputError, match=f"lifetime.episodes={goal_count}, but only {goal_count - 3} train goals"
    ):
        select_lifetime_goals(context.env, generate_demonstrations(context.env, 3), goal_count)


def test_test_probe_is_the_first_goals_of_the_split(context, demonstrations):
    runner = create_runner(context, episodes=2, probe_goals=3)
    assert runner.select_probe_goals("test", demonstrations) == context.env.goals("test")[:3]


@pytest.mark.parametrize(("lived", "first_index"), [("train", 2), ("validation", 3)])
@pytest.mark.parametrize("run_demonstration_count", [3, 5])  # without and with the validation demonstrations
def test_validation_probe_excludes_lifetime_and_early_stopping_goals(
    context, demonstrations, lived, first_index, run_demonstration_count
):
    runner = create_runner(context, episodes=3, probe_goals=2, lived=lived)
    probe_goals = runner.select_probe_goals("validation", demonstrations)
    runner.run(demonstrations[:run_demonstration_count])
    assert probe_goals == context.env.goals("validation")[first_index : first_index + 2]
    assert set(probe_goals).isdisjoint(episode.goal for episode in runner.episodes + demonstrations)


def test_too_few_probe_goals_raise_input_error_before_any_episode(context, demonstrations):
    goal_count = len(context.env.goals("validation"))
    runner = create_runner(context, episodes=1, probe_goals=goal_count - 1, lived="validation")
    message = (
        f"only {goal_count - 2} of {goal_count} validation goals remain: the lifetime uses 1, .* use 1 more"
    )
    with pytest.raises(InputError, match=message):
        runner.select_probe_goals("validation", demonstrations)
    assert not context.backend.requests


def test_probe_on_the_training_split_raises_input_error(context):
    with pytest.raises(InputError, match="'train'"):
        create_runner(context, episodes=1).select_probe_goals("train", [])


def test_offline_memory_excludes_validation_demonstrations(context, demonstrations):
    runner = create_runner(context, episodes=1, offline=True, memory={"kinds": ["skill"]})
    runner.run(demonstrations)
    assert [entry.episode for entry in runner.buffer.entries] == [0, 1, 2, 0]  # the last is the lifetime's
