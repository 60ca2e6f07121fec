"""What a job on a compute node depends on before its first forward pass."""

import sys

import kernels
import pytest
import torch
import yaml

from pipeline.common.errors import InputError
from pipeline.model.language_model import require_gpus
from pipeline.model.optimized.offline_imports import import_bitsandbytes_offline
from tests.support import ROOT


def test_requiring_more_gpus_than_available_raises():
    available_count = torch.cuda.device_count()
    require_gpus(available_count)
    with pytest.raises(InputError, match=f"gpu={available_count + 1}, which PyTorch .* cannot use: ."):
        require_gpus(available_count + 1)


def test_kernel_downloads_are_disabled_only_while_bitsandbytes_is_imported(tmp_path, monkeypatch):
    # The real package requests its kernel only on some CPUs, and may be imported already.
    (tmp_path / "bitsandbytes.py").write_text("from kernels import get_kernel")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)  # registers the entry for restoration
    del sys.modules["bitsandbytes"]
    monkeypatch.setattr(kernels, "get_kernel", lambda name: "downloaded")
    import_bitsandbytes_offline()
    with pytest.raises(RuntimeError, match="downloads are disabled"):
        sys.modules["bitsandbytes"].get_kernel("name")
    assert kernels.get_kernel("name") == "downloaded"


@pytest.mark.parametrize("rule", ["train", "reinforce"])
def test_slurm_profile_keeps_multi_gpu_jobs_on_one_node(rule):
    profile = yaml.safe_load((ROOT / "workflow/profiles/slurm/config.yaml").read_text())
    assert profile["set-resources"][rule]["nodes"] == 1
