"""Local search over an episode's actions."""

from dataclasses import replace

import pytest

from pipeline.experience.demonstrations import reset_env, run_scripted_episode
from pipeline.lifetimes.revision import Revision
from tests.methods.failures import raise_on_action, raise_on_call
from tests.support import generate_demonstrations


def run_actions(env, goal, actions):
    return run_scripted_episode(
        env.spawn(), goal, lambda: [(f"I {action}", action) for action in actions], 15
    )


def list_actions(episode):
    return [turn.action for turn in episode.turns]


def create_revision(parent_env, episode, step_budget=2000, max_rank=None):
    env = parent_env.spawn()
    return Revision(env, reset_env(env, episode.goal), 15, step_budget, max_rank)


def revise(env, episode, step_budget=2000, max_rank=None):
    return create_revision(env, episode, step_budget, max_rank).revise_episode(episode)


@pytest.fixture
def episodes_without_options(mini_shop):
    """Episodes that buy the first result without selecting an option."""
    return [
        run_actions(mini_shop, episode.goal, [episode.turns[0].action, "click[1]", "click[buy now]"])
        for episode in generate_demonstrations(mini_shop, 12)
    ]


@pytest.fixture
def worst_episode(episodes_without_options):
    return min(episodes_without_options, key=lambda episode: episode.reward)


def test_revision_never_lowers_reward_and_inserts_missing_actions(mini_shop, episodes_without_options):
    revised_episodes = [revise(mini_shop, episode) for episode in episodes_without_options]
    assert sum(episode.success for episode in episodes_without_options) <= 3
    assert sum(episode.success for episode in revised_episodes) >= 10
    for original, revised in zip(episodes_without_options, revised_episodes, strict=True):
        assert revised.reward >= original.reward
        assert all(turn.valid for turn in revised.turns)
        assert run_actions(mini_shop, revised.goal, list_actions(revised)).reward == revised.reward


def test_retained_actions_keep_thoughts_and_inserted_actions_have_none(mini_shop, worst_episode):
    turns = revise(mini_shop, worst_episode).turns
    assert {turn.thought for turn in turns if turn.event == "option"} == {None}
    assert turns[-1].thought == "I click[buy now]"


def test_revision_removes_a_loop_and_finishes_the_episode(mini_shop):
    (demonstration,) = generate_demonstrations(mini_shop, 1)
    actions = list_actions(demonstration)
    episode = run_actions(mini_shop, demonstration.goal, actions[:-1] + actions[-2:-1] * 15)
    revised = revise(mini_shop, episode)
    assert (episode.reward, revised.reward) == (0, 1) and len(revised.turns) <= len(actions)


def test_invalid_actions_become_valid_after_an_insertion(mini_shop):
    demonstration = next(
        episode for episode in generate_demonstrations(mini_shop, 8) if len(episode.turns) > 3
    )
    actions = [turn.action for turn in demonstration.turns if turn.event != "open"]
    episode = run_actions(mini_shop, demonstration.goal, actions)
    assert (episode.reward, revise(mini_shop, episode).reward) == (0, 1)


def test_query_without_results_is_replaced_by_the_task(mini_shop):
    (demonstration,) = generate_demonstrations(mini_shop, 1)
    episode = run_actions(mini_shop, demonstration.goal, ["search[zzz]", "click[1]", "click[buy now]"])
    revised = revise(mini_shop, episode)
    assert revised.turns[0].subject in episode.task.lower() and revised.reward > episode.reward


def test_episode_without_actions_stays_empty(mini_shop, worst_episode):
    assert revise(mini_shop, replace(worst_episode, turns=[])).turns == []


def test_action_whose_step_raises_is_edited_out(mini_shop, monkeypatch):
    (demonstration,) = generate_demonstrations(mini_shop, 1)
    raise_on_action(monkeypatch, mini_shop)
    episode = run_actions(mini_shop, demonstration.goal, [*list_actions(demonstration)[:-1], "crash[1]"])
    assert (episode.status, episode.reward, revise(mini_shop, episode).reward) == ("env_error", 0, 1)


@pytest.mark.parametrize("step_budget", [10, 2000])
def test_step_count_is_exact_and_bounded_by_the_budget(mini_shop, worst_episode, monkeypatch, step_budget):
    submitted_actions = []
    raise_on_call(monkeypatch, mini_shop, "step", submitted_actions.append)  # records, and never raises
    revision = create_revision(mini_shop, worst_episode, step_budget)
    revision.revise_episode(worst_episode)
    assert 10 <= revision.step_count == len(submitted_actions) <= step_budget + 3 * 15


def test_options_follow_the_word_order_of_the_task(mini_shop):
    demonstrations = generate_demonstrations(mini_shop, 12)
    demonstration = next(episode for episode in demonstrations if episode.turns[-3].event == "option")
    *prefix, first, second, buy = list_actions(demonstration)
    episode = run_actions(mini_shop, demonstration.goal, [*prefix, second, first, buy])
    assert list_actions(revise(mini_shop, episode, 4000))[-3:] == [first, second, buy]


def test_max_rank_limits_the_opened_results(mini_shop):
    episodes = [
        run_actions(mini_shop, episode.goal, [episode.turns[0].action, "click[3]", "click[buy now]"])
        for episode in generate_demonstrations(mini_shop, 12)
    ]

    def collect_ranks(max_rank):
        revised_episodes = (revise(mini_shop, episode, 4000, max_rank) for episode in episodes)
        return {turn.rank for episode in revised_episodes for turn in episode.turns if turn.rank}

    assert collect_ranks(1) == {1} < collect_ranks(None)


def test_each_state_after_the_divergence_gets_a_correction(mini_shop):
    (demonstration,) = generate_demonstrations(mini_shop, 1)
    best_actions = list_actions(revise(mini_shop, demonstration, 4000))
    episode = run_actions(mini_shop, demonstration.goal, best_actions[:-1] + ["click[nothing]"] * 3)
    revision = create_revision(mini_shop, episode, 4000)
    corrections = revision.find_corrections(episode, revision.revise_episode(episode))
    assert [reply and reply[1] for reply in corrections] == [None] * len(best_actions) + [
        "click[buy now]"
    ] * 2
