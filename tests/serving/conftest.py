import pytest
from tenacity import wait_none

from pipeline.model.generation import completions
from pipeline.model.generation.server import ServerBackend
from pipeline.model.settings import ServerSettings
from pipeline.model.tokenization.tokenizer import Tokenizer
from tests.serving.mock_server import run_mock_server


@pytest.fixture(scope="module")
def tokenizer(llama_directory):
    return Tokenizer(llama_directory)


@pytest.fixture
def mock_server(llama_directory, monkeypatch):
    monkeypatch.setattr(completions, "RETRY_BACKOFF", wait_none())
    with run_mock_server(Tokenizer(llama_directory)) as server:
        yield server


@pytest.fixture
def create_backend(mock_server, tokenizer):
    def create_backend(adapter=None, name="base", **settings):
        backend = ServerBackend(ServerSettings(url=mock_server.url, **settings), name, tokenizer, adapter)
        mock_server.request_bodies.clear()
        return backend

    return create_backend
