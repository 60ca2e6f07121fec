"""The scripted baseline policy."""

from dataclasses import replace

import pytest

from pipeline.methods.baseline import Baseline
from tests.webshop.catalogues import run_actions


def run_baseline(env, informed=False):
    return [(action, env.step(action))[0] for action in env.generate_baseline_actions(informed)]


def test_baseline_buys_first_result_with_named_options(open_sample_env):
    env = open_sample_env("compact")
    run_actions(env)
    assert run_baseline(env) == [
        "search[find me a wool rug with color: café, and size: 5 | 6]",
        "click[1]",
        "click[5 | 6]",
        "click[café]",
        "click[buy now]",
    ]
    assert env.outcome().success


@pytest.mark.parametrize("informed", [False, True])
def test_baseline_does_not_read_goal(open_generated_env, informed):
    env = open_generated_env("compact", marks=True)
    for goal in env.goals("test")[:10]:
        env.reset(options={"goal": goal})
        redacted_env = env.branch()
        redacted_env._goal = replace(env._goal, option_values=(), option_names=(), attributes=[], text="")
        assert run_baseline(redacted_env, informed) == run_baseline(env, informed)


def test_baseline_success_rate_on_real_goals(open_real_env):
    env = open_real_env("compact")
    episodes = [Baseline(kind="baseline").run_script(env, goal, 15) for goal in env.goals("train")[:200]]
    assert 0.45 < sum(episode.success for episode in episodes) / 200 < 0.65
