import argparse
import importlib
import json
from pathlib import Path

from benchmarks.measure import Row
lazy from benchmarks.harness import Options

MODEL_BENCHMARKS = ["training", "branches", "evaluation", "generation", "lifetime", "workflow"]
STANDALONE_BENCHMARKS = ["environment", "aggregation", "catalogue"]  # need no model and no config


def format_row(row: Row) -> str:
    peer = f", peer {row['peer']:.4g}" if "peer" in row else ""
    memory = " / ".join(f"{row[key]:.0f}" for key in ("peak_mb", "peer_peak_mb") if row.get(key))
    status = "" if row["ratio"] >= row["target"] else " MISSED"
    return (
        f"{row['name']}: {row['ratio']:.2f}x, target {row['target']}x{status}"
        f" (ours {row['ours']:.4g}{peer} {row['unit']}; peak {memory} MB)"
    )


def main() -> None:
    all_names = MODEL_BENCHMARKS + STANDALONE_BENCHMARKS
    parser = argparse.ArgumentParser("python -m benchmarks", description="Run on an otherwise idle machine.")
    parser.add_argument("name", nargs="?", choices=all_names, help="default: all benchmarks")
    parser.add_argument("--quick", action="store_true", help="use a smaller workload")
    parser.add_argument("--json", type=Path, help="write the results to this file")
    parser.add_argument(
        "--configfile", type=Path, help="the study whose env, model and lifetime start are used"
    )
    parser.add_argument("--config", nargs="+", default=[], metavar="KEY=VALUE", help="as for snakemake")
    arguments = parser.parse_args()

    rows = []
    for name in [arguments.name] if arguments.name else all_names:
        module = importlib.import_module(f"benchmarks.{name}")
        if name in MODEL_BENCHMARKS:
            new_rows = module.run_benchmark(Options(arguments.quick, arguments.configfile, arguments.config))
        else:
            new_rows = module.run_benchmark(arguments.quick)
        for row in new_rows:
            print(format_row(row), flush=True)
            rows.append(row)
        if arguments.json:
            arguments.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
