import re

from tests.cluster.runs import run_snakemake


def test_gpu_profile_divides_cores_among_visible_gpus(tmp_path):
    options = "--workflow-profile gpu --cores 12 --dry-run results/mini/tiny/et/N2/seed0/adapter"
    config = {"threads": None, "methods": {"et": {"training": {"processes": 2}}}}
    output = run_snakemake(tmp_path, *options.split(), config=config, env={"CUDA_VISIBLE_DEVICES": "3,5,6,7"})
    requests = re.findall(r"rule (\w+):\n(?: .*\n)*? +threads: (\d+)\n +resources: .*gpu=(\d+)", output)
    # Four jobs of three threads fit side by side.
    assert set(requests) == {("think", "3", "1"), ("train", "3", "2")}
