"""Self-distilled thoughts: the annotator sees each step and the observation that followed it."""

import re
from collections.abc import Iterator
from functools import partial

from pipeline.agents.context import RolloutContext
from pipeline.common.texts import collapse_whitespace, read_text
from pipeline.experience.annotations import (
    WriterSettings,
    generate_annotation,
    get_next_page,
    has_observation_leak,
)
from pipeline.model.generation.requests import END_OF_LINE, CompletionOutput, GenerationCoroutine, Request
from pipeline.model.tokenization.stream import TokenStream
from pipeline.records import Episode, Note

INSTRUCTIONS = (
    "After each step, write one line with what you expected before you acted and why you chose the action. "
    "Do not quote the next page."
)
PREDICTION_LABEL = "Prediction:"
THOUGHT_PATTERN = re.compile(r"\S.* Reason: \S.*")


def render_steps(episode: Episode) -> Iterator[str]:
    """Yield the prompt text that precedes each step's thought. Each observation appears once."""
    for step, turn in enumerate(episode.turns):
        first_page = f"\nPage: {turn.page}\n" if step == 0 else ""
        next_page = get_next_page(episode, step) or "The end."
        yield f"{first_page}Action: {turn.action}\nNext page: {next_page}\n{PREDICTION_LABEL}"


def build_default_prompt(example: Episode) -> str:
    next_kinds = [*(turn.page_kind for turn in example.turns[1:]), None]
    prompt = INSTRUCTIONS + "\n"
    for step_text, turn, next_kind in zip(render_steps(example), example.turns, next_kinds, strict=True):
        verb = "stays" if next_kind == turn.page_kind else "opens"
        if next_kind:
            prediction = f"The {next_kind} page {verb}"
        elif turn is example.turns[-1]:
            prediction = "The task ends"
        else:  # the environment does not classify its pages
            prediction = "The next page opens"
        prompt += f"{step_text} {prediction}. Reason: {turn.thought}\n"
    return prompt


def apply_filters(episode: Episode, step: int, output: CompletionOutput) -> tuple[str, str]:
    line = collapse_whitespace(output.first_line)
    text = f"{PREDICTION_LABEL} {line}"
    if not (output.is_complete and THOUGHT_PATTERN.fullmatch(line)):
        return text, "malformed"
    return text, "leak" if has_observation_leak(line, episode, step) else "kept"


def generate_thoughts(
    context: RolloutContext, settings: WriterSettings, episode: Episode
) -> GenerationCoroutine[list[Note]]:
    encode = context.tokenizer.encode
    prompt = (
        read_text(settings.prompt_file)
        if settings.prompt_file
        else build_default_prompt(context.env_prompt.example)
    )
    header_ids = context.tokenizer.bos_token_ids + encode(prompt)
    stream = TokenStream(header_ids, window=settings.window, reserve=settings.max_tokens)
    notes = []
    for step, step_text in enumerate(render_steps(episode)):
        reminder_ids = encode(f"\nTask: {episode.task}\n") if step else []
        max_step_tokens = max(1, stream.count_free_tokens(reminder_ids))
        stream.observe([("page", encode(step_text)[-max_step_tokens:])], reminder_ids)
        prompt_ids = stream.build_prompt().tokens
        request = Request(prompt_ids, settings.max_tokens, END_OF_LINE, shared_prefix_length=len(header_ids))
        annotation_filter = partial(apply_filters, episode, step)
        note = yield from generate_annotation(request, annotation_filter, settings, episode, step)
        # Keep rejected text out of later prompts: the annotator would imitate it, or propagate its leak.
        thought = note.text.removeprefix(PREDICTION_LABEL) if note.verdict == "kept" else " (none)"
        stream.append([("thought", encode(f"{thought}\n"))])
        notes.append(note)
    return notes
