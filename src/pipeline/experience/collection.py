"""The experience that one cell learns from."""

from dataclasses import dataclass, field
from typing import get_args

from pipeline.records import AnnotationKind, Branch, Episode, Memory

type StateKey = tuple[int, int]  # (demonstration_index, step)

ANNOTATION_KINDS: tuple[AnnotationKind, ...] = get_args(AnnotationKind)


def get_demonstration_index(episode: Episode) -> int:
    if episode.demonstration_index is None:
        raise ValueError(
            f"expected a demonstration, but the episode of {episode.goal} has no demonstration_index"
        )
    return episode.demonstration_index


@dataclass
class Experience:
    """A cell's N demonstrations, and the data derived from them."""

    demonstrations: list[Episode] = field(default_factory=list)
    validation: list[Episode] = field(default_factory=list)
    branches: dict[StateKey, list[Branch]] = field(default_factory=dict)  # the expert's branch is first
    annotations: dict[AnnotationKind, dict[StateKey, str]] = field(default_factory=dict)  # kept ones only
    buffer: list[Memory] = field(default_factory=list)
    budget: int | None = None  # the update count that this cell must match

    def get_annotation(self, kind: AnnotationKind, episode: Episode, step: int) -> str | None:
        """Return None if the step has no annotation of this kind that passed the filters."""
        if not (annotations := self.annotations.get(kind)):
            return None
        return annotations.get((get_demonstration_index(episode), step))
