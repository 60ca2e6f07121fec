"""Saves an adapter: standard peft files, a model card with the prompt format, and `pipeline.json`."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Protocol

from pipeline.common.files import strip_absolute_paths
from pipeline.common.settings import Settings
from pipeline.model.language_model import LanguageModel
from pipeline.model.settings import ModelSettings
from pipeline.records import FORMAT_VERSION, Provenance

MODEL_CARD_TEMPLATE = """\
---
base_model: {base_model}
library_name: peft
tags: [lora, agent]
---

# {method} on {env}

A LoRA adapter that makes the base model an agent in {task}.
It loads with `peft.AutoPeftModelForCausalLM.from_pretrained(adapter_directory)`.
`pipeline.json` has the agent's settings, the base model's revision and the cost of training.

## Prompt format

The adapter works only with the format that it was trained on. Below is a synthetic episode in that format.
The model generates each reply up to the end of its `Action:` line. Observations and replies are tokenized
separately.

{example_prompt}
"""


class PromptSource(Protocol):
    """The part of an agent that describes its prompt format."""

    @property
    def settings(self) -> Settings: ...

    def render_example_prompt(self) -> str: ...


def _render_model_card(source: ModelSettings, agent: PromptSource, provenance: Provenance) -> str:
    env, view = provenance.key.env, provenance.task.view
    return MODEL_CARD_TEMPLATE.format(
        base_model=json.dumps(source.path),
        method=provenance.key.method,
        env=env,
        task=f"the `{view}` view of `{env}`" if view else f"`{env}`",
        example_prompt="\n".join(f"    {line}" for line in agent.render_example_prompt().splitlines()),
    )


def save_adapter(
    directory: Path, model: LanguageModel, source: ModelSettings, agent: PromptSource, provenance: Provenance
) -> None:
    """Write to a temporary directory, then rename it to `directory`."""
    partial_directory = directory.with_name(f".{directory.name}.partial")
    shutil.rmtree(partial_directory, ignore_errors=True)
    peft_config = model.hf_model.peft_config["default"]
    peft_config.base_model_name_or_path, peft_config.revision = source.path, source.revision
    model.hf_model.save_pretrained(partial_directory, save_embedding_layers=False)
    model_card = _render_model_card(source, agent, provenance)
    (partial_directory / "README.md").write_text(model_card, encoding="utf-8")
    metadata = {"format_version": FORMAT_VERSION, "agent": agent.settings.model_dump(mode="json")}
    metadata = strip_absolute_paths(metadata | asdict(provenance))
    (partial_directory / "pipeline.json").write_text(json.dumps(metadata, indent=1), encoding="utf-8")
    shutil.rmtree(directory, ignore_errors=True)
    partial_directory.rename(directory)
