"""Self-reflection's monologues: why the expert's action is better than the sampled alternatives."""

import re
from functools import partial

from pydantic import Field

from pipeline.agents.context import RolloutContext
from pipeline.common.texts import collapse_whitespace, read_text
from pipeline.experience.annotations import WriterSettings, generate_annotation, has_observation_leak
from pipeline.experience.collection import StateKey, get_demonstration_index
from pipeline.model.generation.requests import END_OF_LINE, CompletionOutput, GenerationCoroutine, Request
from pipeline.records import Branch, Episode, Note

PROMPT = """\
Write one paragraph in the first person, as if you had yet to act. State the goal, say why each other action \
is worse and why yours fits, and name the clue that decides. Use only the facts given, and no headings.

Task: Boil water for tea.
Done so far: fill[kettle]
Page: A full kettle stands on its base, next to a toaster and an empty cup.
Other action: press[toaster] -> The toaster warms up.
Other action: pour[kettle] -> The cup holds cold water.
Action taken: press[kettle] -> The kettle starts to heat.
Monologue: I need hot water. The toaster cannot heat it, and pouring now gives cold water. The kettle is full \
and on its base, so I choose press[kettle].
"""
LABEL_PATTERN = re.compile(
    r"\bexpert\b|\b(other action|action taken|monologue|done so far|task|page):", re.IGNORECASE
)
SENTENCE_PATTERN = re.compile(r"\S.*?[.!?](?=\s|$)")


class ReflectionSettings(WriterSettings):
    max_tokens: int = Field(256, ge=1)
    max_steps: int = Field(14, ge=1, description="Longer trajectories get no reflections")


def apply_filters(
    episode: Episode, step: int, branches: list[Branch], output: CompletionOutput
) -> tuple[str, str]:
    text = collapse_whitespace(output.first_line)
    sentences = SENTENCE_PATTERN.findall(text)
    # The last action that the text mentions; the position is -1 if it mentions none.
    last_position, last_source = max(
        (text.lower().rfind(branch.action.lower()), branch.source) for branch in branches
    )
    rejections = {
        "malformed": not (output.is_complete and text),
        "label": bool(LABEL_PATTERN.search(text)),
        "repeated": len(set(sentences)) < len(sentences),
        "other_action": last_position >= 0 and last_source != "expert",
        "leak": has_observation_leak(text, episode, step),
    }
    return text, next((name for name, is_rejected in rejections.items() if is_rejected), "kept")


def generate_reflections(
    context: RolloutContext,
    settings: ReflectionSettings,
    k: int,
    states: dict[StateKey, list[Branch]],
    episode: Episode,
) -> GenerationCoroutine[list[Note]]:
    """Return one annotation per step, which compares the expert's action with at most `k` alternatives."""
    encode, episode_index = context.tokenizer.encode, get_demonstration_index(episode)
    header_ids = context.tokenizer.bos_token_ids + encode(
        read_text(settings.prompt_file) if settings.prompt_file else PROMPT
    )
    notes = []
    for step, turn in enumerate(episode.turns):
        expert, *alternatives = branches = states[episode_index, step][: k + 1]
        if len(episode.turns) > settings.max_steps or not alternatives:
            notes.append(Note(episode_index, step, "", "too_long" if alternatives else "no_alternative"))
            continue
        history = ", ".join(str(earlier_turn.action) for earlier_turn in episode.turns[:step]) or "nothing"
        prefix_ids = header_ids + encode(f"\nTask: {episode.task}\nDone so far: {history}\n")
        lines = [f"Other action: {branch.action} -> {branch.summary}" for branch in alternatives]
        suffix_ids = encode(
            "\n".join(["", *lines, f"Action taken: {expert.action} -> {expert.summary}", "Monologue:"])
        )
        max_page_tokens = max(0, settings.window - settings.max_tokens - len(prefix_ids + suffix_ids))
        prompt_ids = prefix_ids + encode(f"Page: {turn.page}")[:max_page_tokens] + suffix_ids
        request = Request(prompt_ids, settings.max_tokens, END_OF_LINE, shared_prefix_length=len(header_ids))
        annotation_filter = partial(apply_filters, episode, step, branches)
        notes.append((yield from generate_annotation(request, annotation_filter, settings, episode, step)))
    return notes
