"""The evaluation row: multi-turn episodes, in which each prompt extends the previous prompt and its reply."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import Qwen3_5Config

from benchmarks.gpu.measurement import Measurement, build_row, get_peak_gib, read_clock
from benchmarks.gpu.random_model import NO_TOKENIZER, build_random_model, release_memory
from benchmarks.gpu.workload import Scale, build_evaluation_jobs
from benchmarks.peers import Generate
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.language_model import LanguageModel
from pipeline.model.tokenization.stream import Example

# In standard deviations of the logits. A token chosen at random has a gap of about 4.
MAX_MEAN_LOGIT_GAP = 0.02
SCORED_EPISODE_COUNT = 16


def count_generated_tokens(episodes: list[Example]) -> int:
    return sum(len(episode.supervised_indices) for episode in episodes)


def measure_backend(scale: Scale, backend: Any, warm_up: bool = True) -> Measurement:
    if warm_up:
        backend.run(build_evaluation_jobs(scale, warm_up=True))
    jobs = build_evaluation_jobs(scale, warm_up=False)
    start_time = read_clock()
    episodes = backend.run(jobs)
    return Measurement(read_clock() - start_time, count_generated_tokens(episodes), get_peak_gib(), episodes)


def measure_ours(scale: Scale) -> Measurement:
    model = LanguageModel(build_random_model(scale), NO_TOKENIZER)
    return measure_backend(scale, LLMEngine(model, scale.evaluation_episode_count))


def measure_generate(scale: Scale) -> Measurement:
    backend = Generate(build_random_model(scale).merge_and_unload(), NO_TOKENIZER, batch_size=32)
    return measure_backend(scale, backend, warm_up=False)


def save_merged_model(scale: Scale, directory: Path) -> None:
    """Write the layout of Qwen's multimodal checkpoints, without the vision weights."""
    hf_model = build_random_model(scale).merge_and_unload()
    text_config = hf_model.config.to_dict()
    # Qwen's checkpoints state the sections that transformers has as a default.
    half_rotary_size = text_config["head_dim"] // 8
    sections = [(half_rotary_size + offset) // 3 for offset in (2, 1, 0)]
    text_config["rope_parameters"] |= {"mrope_section": sections, "mrope_interleaved": True}
    config = Qwen3_5Config(
        text_config=text_config, architectures=["Qwen3_5ForConditionalGeneration"], dtype=hf_model.dtype
    )
    config.save_pretrained(directory)
    weights = {
        name.replace("model.", "model.language_model.", 1): weight
        for name, weight in hf_model.state_dict().items()
    }
    save_file(weights, directory / "model.safetensors")


def measure_vllm(scale: Scale, python: str) -> tuple[Measurement, str]:
    """Return the measurement and vLLM's version."""
    with tempfile.TemporaryDirectory() as directory:
        save_merged_model(scale, Path(directory))
        release_memory()
        output_path = Path(directory, "result.json")
        command = [python, "-m", "benchmarks.gpu.vllm_peer", directory, output_path, *["--tiny"] * scale.tiny]
        subprocess.run(command, stdout=sys.stderr, check=True)
        result = json.loads(output_path.read_text())
    episodes = [Example(**fields) for fields in result["episodes"]]
    return Measurement(result["seconds"], count_generated_tokens(episodes), None, episodes), result["version"]


@torch.no_grad()
def compute_mean_logit_gap(hf_model: Any, episodes: list[Example]) -> float:
    """Return how far the generated tokens' logits are below the largest, according to the stock model.

    Replies cannot be compared directly: random weights give near ties, and after one the contexts differ.
    """
    gaps = []
    for episode in episodes[:SCORED_EPISODE_COUNT]:
        token_ids = torch.tensor(episode.tokens, device=hf_model.device)
        indices = torch.tensor(episode.supervised_indices, device=hf_model.device)
        logits = (
            hf_model(input_ids=token_ids[None], logits_to_keep=indices - 1, use_cache=False).logits[0].float()
        )
        gaps.append((logits.amax(-1) - logits.gather(1, token_ids[indices, None])[:, 0]) / logits.std(-1))
    return float(torch.cat(gaps).mean())


def compare_outputs(scale: Scale, ours: Measurement, peer: Measurement) -> dict[str, Any]:
    hf_model = build_random_model(scale)
    gap, peer_gap = (compute_mean_logit_gap(hf_model, side.outputs) for side in (ours, peer))
    agrees = (
        ours.token_count == peer.token_count and gap < MAX_MEAN_LOGIT_GAP and peer_gap < MAX_MEAN_LOGIT_GAP
    )
    return {"logit_gap": gap, "peer_logit_gap": peer_gap, "agrees": agrees}


def run_evaluation_rows(scale: Scale, vllm_python: str | None) -> Iterator[dict[str, Any]]:
    """Without `vllm_python`, the peer is transformers' `generate`."""
    ours = measure_ours(scale)
    if vllm_python:
        peer, version = measure_vllm(scale, vllm_python)
        row = build_row("evaluation", f"vLLM {version}", 1, ours, peer)
    else:
        yield build_row("evaluation", "vLLM", 1, ours, None)
        peer = measure_generate(scale)
        row = build_row("evaluation", "generate", None, ours, peer)
    yield row | compare_outputs(scale, ours, peer)
