import errno
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.common.errors import InputError
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.records import Branch, Episode, Memory, Note, Turn, Update


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.checkpoint"


def open_checkpoint(path, **options):
    return CheckpointManager(path, **{"fingerprint": "same", "interval_seconds": 0} | options)


def test_records_round_trip_through_a_file_without_classes(path):
    state = {
        "episodes": [Episode("g", "t", [Turn("page", "buy")], "done", 1.0, details={"r": np.float64(0.5)})],
        "records": (Branch(0, 1, "a", "expert", True, "p", "s"), Note(0, 1, "n", "kept", ["long"])),
        "by_key": {(0, 1): Update(1, "phase", None, 2, 1, 0.1), 2: Memory(0, "skill", "t", "x", "kept")},
        "examples": [[Example([1, 2], [0.0, 1.0], 7, {"advantage": [0.5]})]],
    }
    open_checkpoint(path).save_checkpoint(state)
    assert torch.load(path, weights_only=True)["format_version"] == 2
    assert open_checkpoint(path).load() == state


def test_unsupported_type_is_rejected_when_saving(path):
    with pytest.raises(TypeError, match="cannot store a value of type lock"):
        open_checkpoint(path).save_checkpoint({"values": [threading.Lock()]})


def test_section_state_is_a_snapshot(path):
    checkpoint, weights = open_checkpoint(path), torch.zeros(2)
    checkpoint.open_section("fit").set_state({"weights": weights})
    weights += 1
    checkpoint.flush()
    assert open_checkpoint(path).open_section("fit").load()["weights"].tolist() == [0, 0]


def test_checkpoint_with_other_fingerprint_is_ignored(path):
    open_checkpoint(path).maybe_save_checkpoint(lambda: {"step": 3})
    assert open_checkpoint(path).load() == {"step": 3}
    assert open_checkpoint(path, fingerprint="other").load() is None


def test_interval_limits_only_maybe_save_checkpoint(path):
    checkpoint = open_checkpoint(path, interval_seconds=float("inf"))
    checkpoint.maybe_save_checkpoint(lambda: {"step": 1})
    assert not path.exists()
    checkpoint.save_checkpoint({"step": 2})
    assert open_checkpoint(path).load() == {"step": 2}


def test_other_processes_neither_write_nor_rename(path):
    path.write_bytes(b"garbage")
    checkpoint = open_checkpoint(path, is_main_process=False)
    assert checkpoint.load() is None
    checkpoint.save_checkpoint({"step": 1})
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"garbage"]


def test_seconds_include_earlier_runs_once(path):
    open_checkpoint(path).save_checkpoint({"step": 1})
    torch.save(torch.load(path) | {"seconds": 1e6}, path)
    checkpoint = open_checkpoint(path)
    checkpoint.load()
    checkpoint.open_section("fit").load()
    assert 1e6 <= checkpoint.seconds < 2e6


def test_newer_format_is_refused_and_kept(path):
    torch.save({"format_version": 99, "fingerprint": "same"}, path)
    with pytest.raises(InputError, match="format 99 is newer"):
        open_checkpoint(path).load()
    assert path.exists()


CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage": lambda data: bytes(range(256)) * 40,
    "overwritten_tensor": lambda data: data[:20_000] + b"\xff" + data[20_001:],
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_checkpoint_is_renamed_and_job_restarts(path, caplog, corruption):
    open_checkpoint(path).save_checkpoint({"weights": torch.zeros(10_000)})
    damaged_bytes = CORRUPTIONS[corruption](path.read_bytes())
    path.write_bytes(damaged_bytes)
    checkpoint = open_checkpoint(path)
    assert checkpoint.load() is None
    assert checkpoint.open_section("fit").load() is None
    checkpoint.save_checkpoint({"step": 1})

    assert path.with_name("job.checkpoint.damaged").read_bytes() == damaged_bytes
    (message,) = caplog.messages
    assert f"{path} is damaged" in message and "\n" not in message
    assert open_checkpoint(path).load() == {"step": 1}


def test_read_error_is_raised_and_file_is_kept(path, monkeypatch):
    open_checkpoint(path).save_checkpoint({"step": 1})

    def raise_io_error(*args, **kwargs):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(torch, "load", raise_io_error)
    with pytest.raises(OSError, match="Input/output error"):
        open_checkpoint(path).load()
    assert path.exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_keeps_previous_checkpoint(path):
    checkpoint = open_checkpoint(path)
    checkpoint.save_checkpoint({"step": 1})
    path.with_name(".job.checkpoint.partial").symlink_to("/dev/full")
    with pytest.raises((OSError, RuntimeError)):
        checkpoint.save_checkpoint({"step": 2, "weights": torch.zeros(100_000)})
    assert list(path.parent.iterdir()) == [path]
    assert open_checkpoint(path).load() == {"step": 1}
