"""Pins behavior to the versions in stages/versions.py. Floats differ between CPUs, so none is pinned.

If a digest changes, users' stored results are out of date: raise a version that the pin lists, then update the pin.
"""

import hashlib
import json
from dataclasses import astuple
from functools import partial

import pytest

from pipeline.experience.annotations import WriterSettings
from pipeline.experience.branches import RolloutSettings, collect_branches
from pipeline.experience.rationales import generate_rationales
from pipeline.experience.reflections import ReflectionSettings, generate_reflections
from pipeline.experience.thoughts import generate_thoughts
from pipeline.stages.experience_source import group_by_state
from pipeline.stages.versions import STAGES
from pipeline.study.fingerprints import get_kind_version
from tests.support import build_experience, build_method, create_scripted_context

# By stage and kind: the stage's version, the kind's version, and the digest of their behavior.
PINS = {
    ("demonstrate", "envs.webshop"): (1, 1, "edf6cf186f22"),
    ("explore", "envs.webshop"): (1, 1, "3c15aa212de4"),
    ("think", "envs.webshop"): (1, 1, "f8b087594a0f"),
    ("reflect", "envs.webshop"): (1, 1, "4ad1ce137e5c"),
    ("rationalize", "envs.webshop"): (1, 1, "412cecb55a18"),
    ("train", "methods.et"): (1, 1, "9dc28396a370"),
    ("train", "methods.obs_act"): (1, 1, "650ea7bcd3b2"),
    ("train", "methods.obs_react"): (1, 1, "64f0cb15560a"),
    ("train", "methods.il"): (1, 1, "ca534be79f18"),
    ("train", "methods.iwm"): (1, 1, "ba30666ad750"),
    ("train", "methods.sr"): (1, 1, "dd43f28cc38c"),
    ("train", "methods.iwm_sr"): (1, 1, "9687348da643"),
    ("train", "methods.star"): (1, 1, "dd43f28cc38c"),
    ("evaluate", "methods.et"): (1, 1, "a15502db3a44"),
    ("evaluate", "methods.act"): (1, 1, "e0c233174c80"),
    ("evaluate", "methods.react"): (1, 1, "148421a8bb6c"),
    ("evaluate", "methods.chat_act"): (1, 1, "e2d2f7ec766f"),
    ("evaluate", "methods.chat_react"): (1, 1, "b88716bee148"),
}


def record_behavior(stage, method_name, context):
    """Return transitions, or token ids with loss masks in batch order, or the prompts and seeds of requests."""
    experience = build_experience(context.env, 3)
    if stage == "demonstrate":
        turns = (turn for episode in experience.demonstrations for turn in episode.turns)
        return [(turn.page, turn.action, turn.valid, turn.terminated) for turn in turns]
    explore_episode = partial(collect_branches, context, RolloutSettings())
    branches = [
        branch for row in context.run(map(explore_episode, experience.demonstrations)) for branch in row
    ]
    experience.branches = group_by_state(branches)
    if stage == "explore":
        return list(map(astuple, branches))
    if stage == "train":
        batches = build_method(method_name).schedule(context, experience, 6)
        return [
            [(example.tokens, example.supervised_indices) for example in batch.examples()]
            for batch in batches
        ]
    context.backend.requests.clear()
    if stage == "evaluate":
        build_method(method_name).evaluate(context, experience, context.env.goals("test")[:2])
    else:
        annotate_episode = {
            "think": partial(generate_thoughts, context, WriterSettings()),
            "reflect": partial(generate_reflections, context, ReflectionSettings(), 3, experience.branches),
            "rationalize": partial(generate_rationales, context, WriterSettings()),
        }[stage]
        context.run(map(annotate_episode, experience.demonstrations))
    return [
        (request.prompt_token_ids, request.max_tokens, request.seed) for request in context.backend.requests
    ]


@pytest.mark.parametrize(("stage", "kind"), PINS)
def test_behavior_matches_its_version(stage, kind, mini_shop, llama_directory):
    context = create_scripted_context(mini_shop, llama_directory, lambda request: "Action: search[lamp]\n", 3)
    behavior = record_behavior(stage, kind.partition(".")[2], context)
    digest = hashlib.sha256(json.dumps(behavior).encode()).hexdigest()[:12]
    assert behavior
    assert (STAGES[stage][1], get_kind_version(f"pipeline.{kind}"), digest) == PINS[stage, kind]
