"""A cell's training examples as `messages` JSON Lines, for other trainers."""

import json
from itertools import groupby
from pathlib import Path

from pipeline.agents.context import PromptContext
from pipeline.common.files import atomic_write
from pipeline.methods.base import AnyMethod
from pipeline.methods.supervised import Supervised
from pipeline.model.tokenization.stream import Example
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.stages.experience_source import ExperienceSource
from pipeline.stages.fetch_model import ModelRecord
from pipeline.stages.job import StageJob
from pipeline.stages.setup import ModelSetup


def convert_to_messages(tokenizer: Tokenizer, example: Example) -> list[dict[str, str]]:
    """Tokens that take loss become assistant messages, and all others user messages."""
    weighted_tokens = list(zip(example.tokens, example.weights, strict=True))[
        : example.supervised_indices[-1] + 1
    ]
    return [
        {
            "role": "assistant" if is_supervised else "user",
            "content": tokenizer.decode([token for token, _ in span]).strip(),
        }
        for is_supervised, span in groupby(weighted_tokens, lambda pair: bool(pair[1]))
    ]


def main(
    job: StageJob, setup: ModelSetup, method: AnyMethod, experience_source: ExperienceSource, messages: Path
) -> None:
    assert isinstance(method, Supervised)
    # The other trainer applies its own chat template.
    method = method.model_copy(update={"agent": method.agent.model_copy(update={"format": "flat"})})
    tokenizer = Tokenizer(ModelRecord.read(setup.model_record).locate_model(setup.model.path))
    experience = experience_source.load().experience
    with (
        setup.open_env() as env,
        atomic_write(messages) as partial,
        partial.open("w", encoding="utf-8") as file,
    ):
        context = PromptContext(env, setup.env.max_steps, tokenizer, job.key.seed or 0)
        for example in method.iterate_training_examples(context, experience):
            print(
                json.dumps({"messages": convert_to_messages(tokenizer, example)}, ensure_ascii=False),
                file=file,
            )
