"""Alternative actions at the expert's states."""

from pipeline.experience.branches import RolloutSettings, collect_branches
from tests.methods.failures import raise_on_action
from tests.support import create_scripted_context, generate_demonstrations


def test_branches_are_distinct_alternatives_with_their_actual_outcomes(mini_shop, llama_directory):
    (episode,) = generate_demonstrations(mini_shop, 1)
    samples = {0.5: " jump[x]\n", 0.8: " click[NEXT >]\n", 0.9: f" {episode.turns[1].action}\n"}
    context = create_scripted_context(
        mini_shop, llama_directory, lambda request: samples[request.temperature]
    )
    (branches,) = context.run([collect_branches(context, RolloutSettings(k=5), episode)])
    expert, *alternatives = (branch for branch in branches if branch.step == 1)
    assert (expert.source, expert.action) == ("expert", episode.turns[1].action)
    assert expert.page == episode.turns[2].page
    assert len({expert.action, *(branch.action for branch in alternatives)}) == 6
    policy_actions = {(branch.action, branch.valid) for branch in alternatives if branch.source == "policy"}
    assert policy_actions == {("jump[x]", False), ("click[next >]", True)}
    for branch in alternatives:
        context.env.reset(options={"goal": episode.goal})
        context.env.step(episode.turns[0].action)
        assert context.env.step(branch.action)[0] == branch.page


def test_alternative_whose_step_raises_is_dropped_and_counted(mini_shop, llama_directory, monkeypatch):
    (episode,) = generate_demonstrations(mini_shop, 1)
    context = create_scripted_context(mini_shop, llama_directory, lambda request: " crash[1]\n")
    (all_branches,) = context.run([collect_branches(context, RolloutSettings(), episode)])
    raise_on_action(monkeypatch, mini_shop)
    (branches,) = context.run([collect_branches(context, RolloutSettings(), episode)])
    assert branches == [branch for branch in all_branches if branch.action != "crash[1]"]
    assert context.counts["branches_env_error"] == len(episode.turns)
