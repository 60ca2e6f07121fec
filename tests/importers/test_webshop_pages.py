"""Events inferred from logged pages must equal those that the environment recorded."""

import dataclasses
import random

import pytest

from pipeline.envs.webshop import SETTINGS
from pipeline.envs.webshop.hooks import logged_pages
from pipeline.records import Turn


def run_random_episode(env, goal, rng):
    page, _ = env.reset(options={"goal": goal})
    turns, done = [], False
    while not done and len(turns) < 25:
        actions = [*env.list_admissible_actions(), "click[nothing]", "fly", f"search[{env.task[8:40]}]"]
        turn = Turn(page, rng.choice(actions), page_kind=env.page_kind)
        page, _, done, _, info = env.step(turn.action)
        turns.append(dataclasses.replace(turn, **info))
    return turns, page


def mask_unobservable_fields(turn, view):
    """Clear the fields that `view` does not show or that the importer does not infer."""
    if turn.event in ("read", "buy"):
        return dataclasses.replace(turn, subject=None)
    if view == "text" and turn.event in ("option", "option_change"):
        return dataclasses.replace(turn, event="option", subject=None)
    if view == "react" and turn.rank and turn.rank > 3:
        return dataclasses.replace(turn, rank=None)
    return turn


@pytest.mark.parametrize("view", ["text", "text_rich", "react"])
def test_inferred_events_equal_recorded_events(tmp_path, view):
    settings = SETTINGS(catalogue="generated", products=60, view=view)
    settings.prepare(None, tmp_path / "shop")
    env, rng, events = settings.open(tmp_path / "shop"), random.Random(0), set()
    for goal in env.goals("train")[:60]:
        recorded, last_page = run_random_episode(env, goal, rng)
        inferred = [Turn(turn.page, turn.action) for turn in recorded]
        logged_pages.annotate(inferred, last_page)
        assert inferred == [mask_unobservable_fields(turn, view) for turn in recorded]
        assert logged_pages.instruction(recorded[0].page) == env.task
        events |= {turn.event for turn in recorded}
    assert events >= {"search", "open", "option", "option_change", "back", "read", "buy", None}
