"""Imports bitsandbytes without network access."""

import importlib
import logging
import sys
from importlib.util import find_spec
from unittest.mock import patch


def import_bitsandbytes_offline() -> None:
    """Call it before peft or transformers imports bitsandbytes, which peft does for any adapter.

    On a CPU with AVX-512 BF16 the import downloads a kernel from the Hub, and so hangs on a node without a
    network. The kernel is only for repacked weights, which `load_hf_model` disables.
    """
    if "bitsandbytes" in sys.modules or not find_spec("bitsandbytes"):
        return
    logger = logging.getLogger("bitsandbytes.backends.cpu.ops")  # it warns that the kernel is missing
    with (
        patch("kernels.get_kernel", side_effect=RuntimeError("kernel downloads are disabled")),
        patch.object(logger, "disabled", True),
    ):
        importlib.import_module("bitsandbytes")
