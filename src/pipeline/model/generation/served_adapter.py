"""Loads an adapter on a server, and verifies its effect: vLLM accepts some adapters and then ignores them."""

import hashlib
import shutil
from contextlib import aclosing
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from pipeline.common.errors import InputError
from pipeline.common.files import atomic_write
from pipeline.model.generation.completions import AttemptError, CompletionsClient
from pipeline.model.generation.requests import GenerationError
from pipeline.model.tokenization.tokenizer import Tokenizer

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
# In the working directory, which the jobs share, since results are immutable.
RENAMED_ADAPTERS_DIRECTORY = Path(".snakemake/served_adapters")
TEXT_MODEL_PREFIX = "base_model.model.model.layers."
MULTIMODAL_PREFIX = "base_model.model.model.language_model.layers."

PROBE_TEXT = (
    "Page: Instruction: Find the green nylon kite, and take it to the hill before 10.30 in the morning\n"
    "Thought: I will search for the kite.\nAction: search[nylon kite green]\n"
    "Page: Found: a red kite in the shed, a green kite in the attic\nAction: click[attic]\n"
)
PROBE_PREFIX_COUNT = 16
# The adapter must change log-probabilities by more than NOISE_FACTOR * noise + MARGIN_NATS.
NOISE_FACTOR, MARGIN_NATS = 3, 0.01


def compute_served_name(adapter_directory: Path) -> str:
    """Hash the contents, so that a retrained adapter gets a new name on the server."""
    digest = hashlib.sha256((adapter_directory / CONFIG_FILE).read_bytes())
    with (adapter_directory / WEIGHTS_FILE).open("rb") as file:
        return f"adapter-{hashlib.file_digest(file, lambda: digest).hexdigest()[:16]}"


def prepare_served_adapter(adapter_directory: Path, name: str) -> Path:
    """Return a directory with the weight names that vLLM expects: `adapter_directory`, or a renamed copy.

    Qwen3.5 is trained as a text model, but vLLM loads its multimodal checkpoint, whose layers are under
    `language_model`. vLLM's text-only class accepts those names too.
    """
    with safe_open(adapter_directory / WEIGHTS_FILE, "pt") as weights_file:
        keys = weights_file.keys()
    if not any(key.startswith(TEXT_MODEL_PREFIX) and ".linear_attn.in_proj_qkv." in key for key in keys):
        return adapter_directory
    output_directory = RENAMED_ADAPTERS_DIRECTORY / name
    output_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(output_directory / ".lock"):
        if not (output_directory / WEIGHTS_FILE).exists():
            shutil.copyfile(adapter_directory / CONFIG_FILE, output_directory / CONFIG_FILE)
            weights = load_file(adapter_directory / WEIGHTS_FILE)
            renamed = {
                key.replace(TEXT_MODEL_PREFIX, MULTIMODAL_PREFIX): value for key, value in weights.items()
            }
            with atomic_write(output_directory / WEIGHTS_FILE) as temporary_path:
                save_file(renamed, temporary_path)
                # safetensors creates files with mode 0600, and the server may run as another user.
                shutil.copymode(output_directory / CONFIG_FILE, temporary_path)
    return output_directory


async def _fetch_top_logprob(client: CompletionsClient, model_name: str, prompt: list[int]) -> float:
    """Return the largest next-token log-probability, which is continuous even where rounding breaks a tie."""
    body = {"model": model_name, "prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 1}
    async with aclosing(client.stream_choices(body)) as choices:
        async for choice in choices:
            if choice.logprobs and choice.logprobs.token_logprobs:
                return choice.logprobs.token_logprobs[0]
    raise AttemptError("the response has no log-probabilities")


async def _fetch_probe_logprobs(
    client: CompletionsClient, model_name: str, token_ids: list[int]
) -> np.ndarray:
    lengths = [len(token_ids) * (index + 1) // PROBE_PREFIX_COUNT for index in range(PROBE_PREFIX_COUNT)]
    fetch = partial(_fetch_top_logprob, client, model_name)
    return np.array(
        [await client.call_with_retries(partial(fetch, token_ids[:length])) for length in lengths]
    )


async def serve_adapter(
    client: CompletionsClient, base_model_name: str, tokenizer: Tokenizer, adapter_directory: Path
) -> str:
    """Return the model name under which the server runs the adapter."""
    name = compute_served_name(adapter_directory)
    served_directory = prepare_served_adapter(adapter_directory, name).resolve()
    token_ids = tokenizer.bos_token_ids + tokenizer.encode(PROBE_TEXT)
    try:
        await client.call_with_retries(partial(client.load_adapter, name, str(served_directory)))
        adapted = await _fetch_probe_logprobs(client, name, token_ids)
        base_runs = [await _fetch_probe_logprobs(client, base_model_name, token_ids) for _ in range(3)]
    except GenerationError as error:
        raise InputError(
            f"{adapter_directory}: the server cannot run this adapter ({error}). vLLM needs --enable-lora, a large "
            f"enough --max-lora-rank, VLLM_ALLOW_RUNTIME_LORA_UPDATING=True and access to {served_directory}"
        ) from None
    noise = max(np.abs(first - second).mean() for first, second in combinations(base_runs, 2))
    effect = min(np.abs(adapted - base_run).mean() for base_run in base_runs)
    if not effect > NOISE_FACTOR * noise + MARGIN_NATS:
        raise InputError(
            f"{adapter_directory}: on {client.settings.url} this adapter changes log-probabilities by {effect:.3f}, "
            f"against noise of {noise:.3f}, so the server may be ignoring it; remove `server` to run it in process"
        )
    return name
