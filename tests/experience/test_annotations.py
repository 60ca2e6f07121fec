"""Thoughts, reflections and rationales: their prompts, filters and retries."""

from dataclasses import replace

import pytest

from pipeline.experience.annotations import WriterSettings
from pipeline.experience.rationales import generate_rationales
from pipeline.experience.reflections import ReflectionSettings, apply_filters, generate_reflections
from pipeline.experience.thoughts import build_default_prompt, generate_thoughts
from pipeline.model.generation.requests import CompletionOutput
from pipeline.records import Branch, Episode, Note, Turn
from pipeline.stages.experience_source import compute_filter_rates
from tests.support import create_scripted_context, generate_demonstrations

TURNS = [Turn("Find a mug", "search[mug]"), Turn("Tall blue stone mug $14.5", "click[1]")]
EPISODE = Episode("g", "a mug", TURNS, "done", 1.0, demonstration_index=0)


def test_rejected_thought_is_resampled_then_dropped(mini_shop, llama_directory):
    replies = [" It costs 14.5. Reason: cheap\n", " Mugs. Reason: I need one\n", "no\n", "no\n"]
    context = create_scripted_context(mini_shop, llama_directory, replies)
    assert context.run([generate_thoughts(context, WriterSettings(), EPISODE)])[0] == [
        Note(0, 0, "Prediction: Mugs. Reason: I need one", "kept", ["leak"]),
        Note(0, 1, "Prediction: no", "malformed", ["malformed", "malformed"]),
    ]
    assert [request.temperature for request in context.backend.requests] == [0, 0.7, 0, 0.7]
    assert context.backend.decode_prompts()[0].endswith("Next page: Tall blue stone mug $14.5\nPrediction:")


def test_default_prompt_without_page_kinds_predicts_the_end_only_at_the_last_step():
    prompt = build_default_prompt(replace(EPISODE, turns=[replace(turn, thought="ok") for turn in TURNS]))
    assert [line for line in prompt.splitlines() if line.startswith("Prediction:")] == [
        "Prediction: The next page opens. Reason: ok",
        "Prediction: The task ends. Reason: ok",
    ]


@pytest.mark.parametrize(
    ("text", "expected_verdict"),
    [
        ("I need a mug, and search[cup] finds cups, so search[mug].", "kept"),
        ("", "malformed"),
        ("The expert action is best.", "label"),
        ("I need a mug. I need a mug.", "repeated"),
        ("Not search[mug] but search[cup].", "other_action"),
        ("It finds a tall blue stone one.", "leak"),
    ],
)
def test_reflection_filters(text, expected_verdict):
    branches = [
        Branch(0, 0, f"search[{word}]", source, True, "", "")
        for word, source in (("mug", "expert"), ("cup", "policy"))
    ]
    assert apply_filters(EPISODE, 0, branches, CompletionOutput([], f"{text}\n"))[1] == expected_verdict


def test_reflection_prompt_has_k_alternatives_and_long_trajectories_are_skipped(mini_shop, llama_directory):
    context = create_scripted_context(mini_shop, llama_directory, lambda request: "Fine.\n")
    states = {
        (0, step): [
            Branch(0, step, f"a{index}", "policy" if index else "expert", True, "", f"result{index}")
            for index in range(5)
        ]
        for step in (0, 1)
    }
    context.run([generate_reflections(context, ReflectionSettings(), 2, states, EPISODE)])
    assert [index for index in range(5) if f"result{index}" in context.backend.decode_prompts()[0]] == [
        0,
        1,
        2,
    ]
    (notes,) = context.run(
        [generate_reflections(context, ReflectionSettings(max_steps=1), 2, states, EPISODE)]
    )
    assert {note.verdict for note in notes} == {"too_long"}


def test_rationale_is_kept_only_if_its_action_matches_the_expert(mini_shop, llama_directory):
    (episode,) = generate_demonstrations(mini_shop, 1)
    context = create_scripted_context(
        mini_shop, llama_directory, lambda request: " all set\nAction: click[Buy Now]\n"
    )
    (notes,) = context.run([generate_rationales(context, WriterSettings(attempts=1), episode)])
    assert [note.verdict for note in notes] == ["other_action"] * (len(notes) - 1) + ["kept"]
    assert context.backend.decode_prompts()[0].endswith(f"{episode.turns[0].page}\nThought:")


def test_filter_rates_cover_final_verdicts_and_first_attempts():
    notes = [
        Note(0, 0, "", "kept"),
        Note(0, 1, "", "kept", ["leak"]),
        *[Note(0, 2, "", "label", ["leak", "label"])] * 2,
    ]
    assert compute_filter_rates("x", notes) == {"x_kept": 0.5, "x_label": 0.5, "x_first_try_leak": 0.75}
