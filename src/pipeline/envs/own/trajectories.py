"""Reads a user's trajectory file."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from pipeline.common.errors import InputError
from pipeline.common.rows import parse_json_rows, validate_row
from pipeline.common.texts import read_text


def _require_single_line(action: str) -> str:
    if len(action.strip().splitlines()) != 1:
        raise ValueError("an action must be one line of text")
    return action.strip()


class Trajectory(BaseModel):
    source_location: str = ""  # the file and line, for error messages
    seed: int = Field(ge=0)
    actions: list[Annotated[str, AfterValidator(_require_single_line)]] = Field(min_length=1)
    thoughts: list[str] | None = None
    pages: list[str] | None = None  # the observation before each action
    reward: float | None = None  # the unscaled sum of rewards


def read_trajectories(path: Path) -> list[Trajectory]:
    if not path.is_file():
        raise InputError(f"trajectories: there is no file {path}")
    trajectories = []
    for location, row in parse_json_rows(read_text(path), path):
        trajectory = validate_row(Trajectory, row, location)
        trajectory.source_location, action_count = location, len(trajectory.actions)
        for name, values in (("thoughts", trajectory.thoughts), ("pages", trajectory.pages)):
            if values is not None and len(values) != action_count:
                raise InputError(
                    f"{location}: {len(values)} {name} for {action_count} actions; expected one per action"
                )
        trajectories.append(trajectory)
    return trajectories
