"""Typed arguments that several stages share."""

from pathlib import Path

from pydantic import BaseModel

from pipeline.envs.base import TextEnv
from pipeline.envs.kinds import AnyEnv
from pipeline.model.settings import ModelSettings


class EnvSetup(BaseModel):
    env: AnyEnv
    env_data: Path

    def open_env(self) -> TextEnv:
        return self.env.open(self.env_data)


class ModelSetup(EnvSetup):
    model: ModelSettings
    model_record: Path  # fetch_model's output
    adapter: Path | None
