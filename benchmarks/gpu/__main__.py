"""Times training and evaluation at Qwen3.5-9B's shapes against TRL and vLLM, and checks that outputs agree.

The weights are random, so no network is needed. Prints one JSON object per line: the machine, then the rows.
"""

import argparse
import json
import sys
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from itertools import chain

import torch

from benchmarks.gpu.evaluation import run_evaluation_rows
from benchmarks.gpu.training import run_training_rows
from benchmarks.gpu.workload import FULL, TINY

LIBRARIES = ["torch", "triton", "transformers", "peft", "flash-linear-attention", "trl", "liger-kernel"]


def describe_machine() -> dict[str, str]:
    description = {"device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            description[name] = metadata.version(name)
    return description


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", choices=["evaluation", "training"], help="run only these rows")
    parser.add_argument("--tiny", action="store_true", help="use tiny shapes, to try the script on a CPU")
    parser.add_argument(
        "--vllm-python",
        metavar="PATH",
        default=sys.executable if torch.cuda.is_available() and find_spec("vllm") else None,
        help="the interpreter of an environment that has vLLM",
    )
    arguments = parser.parse_args()
    if not arguments.tiny and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; pass --tiny to try the script on a CPU")
    scale = TINY if arguments.tiny else FULL
    print(json.dumps(describe_machine()), flush=True)
    disagreements = []
    for row in chain(
        run_evaluation_rows(scale, arguments.vllm_python) if arguments.only != "training" else [],
        run_training_rows(scale) if arguments.only != "evaluation" else [],
    ):
        print(json.dumps(row), flush=True)
        if row["status"] == "measured" and not row["agrees"]:
            disagreements.append(f"{row['name']} ({row['peer']})")
    if disagreements:
        sys.exit(f"outputs differ from the peer's in: {', '.join(disagreements)}")


if __name__ == "__main__":
    main()
