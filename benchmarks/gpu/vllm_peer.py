"""vLLM, called once per turn with its prefix cache on. This runs as a script, in vLLM's own environment.

python -m benchmarks.gpu.vllm_peer MODEL_DIRECTORY OUTPUT_FILE [--tiny]
"""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

import vllm

from benchmarks.gpu.workload import FULL, TINY, Scale, build_evaluation_jobs
from benchmarks.lockstep import run_in_lockstep
from pipeline.model.generation.requests import CompletionOutput, Request


def measure_vllm(scale: Scale, model_directory: str, output_path: Path) -> None:
    engine = vllm.LLM(
        model_directory,
        skip_tokenizer_init=True,
        language_model_only=True,
        enable_prefix_caching=True,
        max_model_len=scale.window,
        max_num_seqs=scale.evaluation_episode_count,
        gpu_memory_utilization=0.7,
    )

    def generate_turn(requests: list[Request]) -> list[CompletionOutput]:
        prompts = [{"prompt_token_ids": request.prompt_token_ids} for request in requests]
        parameters = [
            vllm.SamplingParams(
                temperature=0, max_tokens=request.max_tokens, ignore_eos=True, detokenize=False
            )
            for request in requests
        ]
        outputs = engine.generate(prompts, parameters, use_tqdm=False)
        return [CompletionOutput(list(output.outputs[0].token_ids)) for output in outputs]

    run_in_lockstep(build_evaluation_jobs(scale, warm_up=True), generate_turn)
    jobs = build_evaluation_jobs(scale, warm_up=False)
    start_time = time.perf_counter()
    episodes = run_in_lockstep(jobs, generate_turn)
    seconds = time.perf_counter() - start_time
    result = {"version": vllm.__version__, "seconds": seconds, "episodes": list(map(asdict, episodes))}
    output_path.write_text(json.dumps(result))


if __name__ == "__main__":
    measure_vllm(TINY if "--tiny" in sys.argv else FULL, sys.argv[1], Path(sys.argv[2]))
