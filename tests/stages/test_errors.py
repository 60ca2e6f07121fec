"""An error that the user can fix gets a message that says what to change, and loses nothing."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from pipeline import tables
from pipeline.common.errors import InputError
from pipeline.common.hashes import FileHasher
from pipeline.model.generation.requests import GenerationError
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.records import Note, Provenance
from pipeline.stages import fetch_model, runner
from pipeline.stages.held_out import require_held_out
from pipeline.stages.job import JobRequest
from pipeline.stages.runner import format_error_hint
from pipeline.stages.spec import JobSpec
from pipeline.stages.store import ResultStore

WRITERS = {
    "table": lambda path, text: tables.write(path, Note, [Note(0, 0, text, "kept")], Provenance()),
    "checkpoint": lambda path, text: CheckpointManager(path, text, 0).save_checkpoint(
        {"weights": torch.zeros(100_000)}
    ),
}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("kind", WRITERS)
def test_full_disk_gets_a_hint_and_keeps_the_previous_file(tmp_path, kind):
    WRITERS[kind](tmp_path / "file", "first")
    expected = (tmp_path / "file").read_bytes()
    (tmp_path / ".file.partial").symlink_to("/dev/full")
    with pytest.raises((OSError, RuntimeError)) as caught:
        WRITERS[kind](tmp_path / "file", "second")
    assert "free some space" in format_error_hint(caught.value)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("file", expected)]


def test_out_of_memory_and_server_errors_get_a_hint_and_a_bug_gets_none():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert "tokens_per_pass" in format_error_hint(caught.value)
    assert "HTTP 500" in format_error_hint(GenerationError("HTTP 500"))
    assert format_error_hint(RuntimeError("a bug")) is None


def test_foreign_or_newer_table_raises_input_error(tmp_path):
    pq.write_table(table := pa.table({"a": [1]}), tmp_path / "foreign.parquet")
    pq.write_table(
        table.replace_schema_metadata({"pipeline": '{"format_version": 99}'}), tmp_path / "newer.parquet"
    )
    for name, cause in (("foreign", "not a table"), ("newer", "format 99 is newer")):
        with pytest.raises(InputError, match=f"{name}.parquet: {cause}"):
            tables.read(tmp_path / f"{name}.parquet", Note)


def test_test_goal_that_training_used_raises_input_error(tmp_path):
    tables.write(path := tmp_path / "training.parquet", Note, [], Provenance(used_goals=["a", "b"]))
    require_held_out(["c"], "test", [path, None])
    with pytest.raises(InputError, match="training used 1 goals of the test split, such as 'b'"):
        require_held_out(["b", "c"], "test", [path])


@pytest.mark.parametrize("is_edited_during_job", [False, True])
def test_input_edited_after_planning_fails_the_job_and_stores_nothing(
    tmp_path, monkeypatch, capsys, is_edited_during_job
):
    monkeypatch.chdir(tmp_path)
    (prompt_path := Path("prompt.txt")).write_text("planned")
    spec = JobSpec("think", "name", "abc", input_hashes={"prompt.txt": FileHasher().hash_file(prompt_path)})
    (store := ResultStore(Path("results"))).write_spec(spec)
    if not is_edited_during_job:
        prompt_path.write_text("edited")
    monkeypatch.setattr(runner, "_call_stage", lambda job: prompt_path.write_text("edited"))
    with pytest.raises(SystemExit):
        runner.run_job(JobRequest(str(store.directory / spec.marker), "logs/job.log"))
    expected = "changed while this job" if is_edited_during_job else "changed after this run was planned"
    assert f"prompt.txt: {expected}" in capsys.readouterr().err
    assert not store.is_complete(spec.entry_id)


@pytest.mark.parametrize("deleted_name", ["", "model.safetensors"])
def test_model_missing_from_the_cache_is_downloaded_at_the_recorded_revision(
    tmp_path, monkeypatch, deleted_name
):
    snapshot, downloads = tmp_path / "snapshot", []

    def snapshot_download(path, revision, local_files_only=False, **patterns):
        if not local_files_only:
            downloads.append((path, revision))
            snapshot.mkdir(exist_ok=True)
            (snapshot / "model.safetensors").touch()
        elif not snapshot.exists():
            raise FileNotFoundError(path)
        return snapshot

    monkeypatch.setattr(fetch_model, "snapshot_download", snapshot_download)
    record = fetch_model.ModelRecord("abc", ["model.safetensors"])
    assert record.locate_model("org/model") == record.locate_model("org/model") == snapshot
    (snapshot / deleted_name).unlink() if deleted_name else shutil.rmtree(snapshot)
    assert (record.locate_model("org/model") / "model.safetensors").exists()
    assert downloads == [("org/model", "abc")] * 2
