"""ServerBackend against a real server. Needs `llama-server` on the PATH."""

import shutil

import pytest
from safetensors.torch import load_file, save_file

from pipeline import tables
from pipeline.common.errors import InputError
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import Request, request_completion
from pipeline.model.generation.server import ServerBackend
from pipeline.model.language_model import LanguageModel, load_hf_model
from pipeline.model.settings import ModelSettings, ServerSettings
from pipeline.records import Episode
from tests.cluster.runs import run_snakemake
from tests.model.test_engine import compute_reference_logprobs
from tests.serving.llama_server import run_llama_server
from tests.support import generate_random_tokens

pytestmark = pytest.mark.slow

API_KEY = "made-up-key-0123456789"


@pytest.fixture(scope="module")
def model_directory(llama_directory, tokenizer, tmp_path_factory):
    """A model that generates only ASCII, since llama.cpp rejects invalid UTF-8, and often stops early."""
    model_directory = shutil.copytree(llama_directory, tmp_path_factory.mktemp("ascii") / "tiny")
    weights = load_file(model_directory / "model.safetensors")
    head = weights["lm_head.weight"]
    for token in range(len(head)):
        if token >= len(tokenizer.hf) or not tokenizer.decode([token]).isascii():
            head[token] = 0
    head[[*tokenizer.encode("\n"), *tokenizer.stop_tokens]] *= 1.5
    save_file(weights, model_directory / "model.safetensors", {"format": "pt"})
    return model_directory


@pytest.fixture(scope="module")
def settings(model_directory):
    with (
        run_llama_server(model_directory, model_directory.parent, API_KEY) as url,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("SERVER_KEY", API_KEY)
        yield ServerSettings(url=url, api_key_variable="SERVER_KEY", concurrency=4)


def test_greedy_outputs_match_engine(model_directory, tokenizer, settings):
    hf_model = load_hf_model(ModelSettings(path=str(model_directory), dtype="float32"), model_directory)
    requests = [Request(generate_random_tokens(5 + 7 * seed, seed), 24) for seed in range(40)]
    expected = LLMEngine(LanguageModel(hf_model, tokenizer), 4).run(map(request_completion, requests))
    assert ServerBackend(settings, "tiny", tokenizer, None).run(map(request_completion, requests)) == expected
    stop_conditions = {
        (output.is_complete, output.token_ids[-1] in tokenizer.stop_tokens) for output in expected
    }
    assert stop_conditions == {(True, True), (True, False), (False, False)}


def test_logprobs_match_plain_forward_pass(model_directory, tokenizer, settings):
    hf_model = load_hf_model(ModelSettings(path=str(model_directory), dtype="float32"), model_directory)
    requests = [Request(generate_random_tokens(9, seed), 8, None, logprobs=True) for seed in range(5)]
    outputs = ServerBackend(settings, "tiny", tokenizer, None).run(map(request_completion, requests))
    for request, output in zip(requests, outputs, strict=True):
        expected = compute_reference_logprobs(hf_model, request.prompt_token_ids, output.token_ids)
        assert output.logprobs == pytest.approx(expected, abs=1e-3)


def test_wrong_api_key_raises_input_error(tokenizer, settings, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "another")
    with pytest.raises(InputError, match="access refused"):
        ServerBackend(settings, "tiny", tokenizer, None)


def test_served_cell_matches_in_process_cell_and_no_file_contains_api_key(
    model_directory, settings, tmp_path
):
    served = {"path": str(model_directory), "server": settings.model_dump() | {"name": "tiny"}}
    config = {"models": {"tiny": {"path": str(model_directory)}, "served": served}}
    cells = [f"results/mini/{model}/chat_act/N0/seed0/episodes.parquet" for model in config["models"]]
    log = model_directory.parent / "server.log"
    initial_request_count = log.read_text().count("launch_slot")
    run_snakemake(tmp_path, *cells, "--cores", "1", config=config)
    in_process, through_server = (tables.read(tmp_path / cell, Episode) for cell in cells)
    assert through_server == in_process
    assert (
        log.read_text().count("launch_slot") - initial_request_count
        > sum(len(episode.turns) for episode in in_process)
        > 0
    )
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and API_KEY.encode() in path.read_bytes()
    ]
