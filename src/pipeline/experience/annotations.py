"""Shared by thoughts, reflections and rationales: settings, the retry rule and the leak filter."""

import re
from collections.abc import Callable
from dataclasses import replace

from pydantic import Field, FilePath

from pipeline.common.seeds import derive_seed
from pipeline.common.settings import Settings
from pipeline.experience.collection import get_demonstration_index
from pipeline.model.generation.requests import CompletionOutput, GenerationCoroutine, Request
from pipeline.records import Episode, Note

RETRY_TEMPERATURE = 0.7
LEAK_NGRAM_SIZE = 3

# Maps a completion to (cleaned text, verdict). The verdict is "kept", or the filter that rejects it.
type AnnotationFilter = Callable[[CompletionOutput], tuple[str, str]]


class WriterSettings(Settings):
    writer: str | None = Field(
        None, description="The annotator, an entry under `models`; by default the model being trained"
    )
    prompt_file: FilePath | None = Field(None, description="Replaces the instructions and their example")
    attempts: int = Field(2, ge=1, description="The first is greedy, the rest are sampled")
    max_tokens: int = Field(64, ge=1)
    window: int = Field(4096, ge=32)
    seed: int = 0


def generate_annotation(
    request: Request, apply_filters: AnnotationFilter, settings: WriterSettings, episode: Episode, step: int
) -> GenerationCoroutine[Note]:
    """Generate up to `settings.attempts` times. Return the first kept annotation, or the last rejected one."""
    note = Note(get_demonstration_index(episode), step, "", "")
    for attempt in range(settings.attempts):
        seed = derive_seed(settings.seed, note.episode, step, attempt)
        output = yield replace(request, temperature=RETRY_TEMPERATURE if attempt else 0.0, seed=seed)
        note.text, note.verdict = apply_filters(output)
        if note.verdict == "kept":
            break
        note.rejected.append(note.verdict)
    return note


def _extract_ngrams(text: str) -> set[tuple[str, ...]]:
    """Return the word n-grams of `text`, and its numbers and ids as unigrams."""
    words = re.findall(r"\w+(?:\.\d+)?", text.lower())
    ngrams = {
        tuple(words[index : index + LEAK_NGRAM_SIZE]) for index in range(len(words) - LEAK_NGRAM_SIZE + 1)
    }
    return ngrams | {(word,) for word in words if len(word) > 2 and any(map(str.isdigit, word))}


def get_next_page(episode: Episode, step: int) -> str:
    """Return "" after the last action, because the final observation may print the reward."""
    return episode.turns[step + 1].page if step + 1 < len(episode.turns) else ""


def has_observation_leak(text: str, episode: Episode, step: int) -> bool:
    """Return whether `text` has a trigram, number or id that first occurs in the next observation."""
    history = " ".join(f"{turn.page} {turn.action}" for turn in episode.turns[: step + 1])
    new_ngrams = _extract_ngrams(get_next_page(episode, step)) - _extract_ngrams(history)
    return not new_ngrams.isdisjoint(_extract_ngrams(text))
