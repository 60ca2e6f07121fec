"""Factories for models, contexts and experience, and a fake back end."""

import random
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import torch

from pipeline.agents.context import RolloutContext
from pipeline.experience.collection import Experience
from pipeline.experience.demonstrations import generate_expert_episodes
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import CompletionOutput
from pipeline.model.language_model import LanguageModel, add_adapter, load_hf_model
from pipeline.model.settings import ModelSettings, TrainingSettings
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.model.training.trainer import Trainer
from pipeline.study.config import load_config

ROOT = Path(__file__).parents[1]


def load_default_config(**overrides):
    return load_config(overrides)


def build_method(name, **entry):
    return load_default_config(methods={name: entry}).methods[name]


def load_reference_model(model_directory, **settings):
    """Load an unmodified transformers and peft model, with nonzero LoRA weights."""
    settings = ModelSettings(path=str(model_directory), **{"dtype": "float32"} | settings)
    hf_model = add_adapter(load_hf_model(settings, model_directory), TrainingSettings(rank=4), seed=0)
    for name, parameter in hf_model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    return hf_model.eval()


def load_language_model(model_directory, **settings):
    return LanguageModel(load_reference_model(model_directory, **settings), Tokenizer(model_directory))


def generate_random_tokens(count, seed):
    return random.Random(seed).choices(range(3, 384), k=count)


def compute_reference_loss(hf_model, examples):
    """Compute the weighted mean loss one example at a time, from the full logits."""
    total_loss = 0
    for example in examples:
        tokens = torch.tensor([example.tokens])
        logits = hf_model(input_ids=tokens, use_cache=False).logits[0, :-1].float()
        losses = torch.nn.functional.cross_entropy(logits, tokens[0, 1:], reduction="none")
        total_loss = total_loss + losses @ torch.tensor(example.weights[1:])
    return total_loss / sum(sum(example.weights) for example in examples)


def flatten_gradients(hf_model):
    return torch.cat(
        [parameter.grad.flatten() for parameter in hf_model.parameters() if parameter.requires_grad]
    )


class ScriptedBackend:
    """Runs jobs one by one and records their requests.

    `answer(request)` returns a string, a CompletionOutput, or an exception to raise.
    """

    def __init__(self, tokenizer, answer):
        self.tokenizer, self.answer = tokenizer, answer
        self.token_count, self.requests = 0, []

    def run(self, jobs, on_done=None):
        results = []
        for index, job in enumerate(jobs):
            results.append(self._run_job(job))
            if on_done:
                on_done(index, results[-1])
        return results

    def _run_job(self, job):
        output = None
        while True:
            try:
                request = job.send(output)
            except StopIteration as stop:
                return stop.value
            self.requests.append(request)
            output = self.answer(request)
            if isinstance(output, Exception):
                raise output
            if isinstance(output, str):
                output = CompletionOutput(self.tokenizer.encode(output), output)

    def reset_prefix_cache(self):
        pass

    def disable_adapter(self):
        return nullcontext()

    def decode_prompts(self):
        return [self.tokenizer.hf.decode(request.prompt_token_ids) for request in self.requests]


def create_disabled_checkpoint():
    return CheckpointManager(Path("unused.checkpoint"), "", 0, is_main_process=False)


def create_scripted_context(env, model_directory, replies, max_steps=15):
    """`replies` is a function of the request, or an iterable of replies."""
    tokenizer = Tokenizer(model_directory)
    texts = None if callable(replies) else iter(replies)
    backend = ScriptedBackend(tokenizer, replies if callable(replies) else lambda request: next(texts))
    return RolloutContext(
        env.spawn(), max_steps, tokenizer, backend=backend, checkpoint=create_disabled_checkpoint()
    )


def create_model_context(env, model_directory, training=None, checkpoint=None, max_steps=3, **settings):
    model = load_language_model(model_directory, **settings)
    context = RolloutContext(
        env.spawn(),
        max_steps,
        model.tokenizer,
        backend=LLMEngine(model, 4),
        checkpoint=checkpoint or create_disabled_checkpoint(),
    )
    return context, Trainer(model, training or TrainingSettings())


def generate_demonstrations(env, count, split="train"):
    episodes = list(islice(generate_expert_episodes(env.spawn(), split, 15, 0), count))
    for index, episode in enumerate(episodes):
        episode.demonstration_index = index if split == "train" else -1 - index
    return episodes


def build_experience(env, count):
    """Return `count` demonstrations in which step i has the annotation "idea i" of every kind."""
    experience = Experience(
        generate_demonstrations(env, count), generate_demonstrations(env, 1, "validation")
    )
    texts = {
        (episode.demonstration_index, step): f"idea {step}"
        for episode in experience.demonstrations + experience.validation
        for step in range(len(episode.turns))
    }
    experience.annotations = {kind: dict(texts) for kind in ("thoughts", "reflections", "rationales")}
    return experience


def decode_supervised_tokens(tokenizer, examples):
    return "".join(
        tokenizer.hf.decode([example.tokens[index] for index in example.supervised_indices])
        for example in examples
    )
