import subprocess
import sys

KINDS = ["alfworld", "bfcl", "browsergym", "own", "scienceworld", "searchqa"]
SLOW_MODULES = [
    "alfworld",
    "bfcl_eval",
    "bm25s",
    "browsergym",
    "huggingface_hub",
    "playwright",
    "py4j",
    "scipy",
]


def test_importing_settings_loads_no_benchmark_package():
    imports = "; ".join(f"import pipeline.envs.{kind}" for kind in KINDS)
    code = f"import sys; {imports}; print(sorted(sys.modules.keys() & {SLOW_MODULES}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
