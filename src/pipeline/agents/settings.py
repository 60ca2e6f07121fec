"""The settings that determine an agent's prompts. They are saved with each adapter."""

from typing import Literal

from pydantic import Field, FilePath

from pipeline.common.settings import Settings


class AgentSettings(Settings):
    format: Literal["flat", "chat", "react"] = Field(
        "flat", description="Plain lines, the model's chat template, or the ReAct paper's protocol"
    )
    thinks: bool = Field(False, description="The prompt and its worked example ask for thoughts")
    example: bool = Field(False, description="The prompt includes a one-shot example")
    prompt_file: FilePath | None = Field(None, description="Replaces the rules and the worked example")
    history: int | None = Field(None, ge=0, description="Earlier steps in the context; null keeps all")
    remembers_thoughts: bool = Field(True, description="Earlier steps keep their thoughts")
    window: int = Field(4096, ge=32, description="Context length in tokens, including the reply")
    overlap: bool = Field(
        True, description="Split a long trajectory into overlapping windows; false truncates its start"
    )
    clock: bool = Field(False, description="Tokens keep their position ids when the window slides")
    max_reply_tokens: int = Field(100, ge=1, description="Tokens generated per reply (max_new_tokens)")
    max_characters: int = Field(6400, ge=1, description="Prompt length limit of the `react` format")
    max_steps: int | None = Field(None, ge=1, description="A step limit below the environment's")
    loop_guard: int | None = Field(
        None, ge=1, description="Repeated actions that get a warning; one more ends the episode"
    )
