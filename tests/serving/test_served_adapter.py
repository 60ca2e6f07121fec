import random
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

from pipeline.common.errors import InputError
from pipeline.model.generation.requests import Request, request_completion
from tests.support import load_reference_model


@pytest.fixture
def adapter(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    save_file({"lora_A.weight": torch.zeros(1)}, tmp_path / "adapter_model.safetensors")
    return tmp_path


def build_logprob_fn(effect, noise=0.0):
    rng = random.Random(0)
    return lambda body: -5 + effect * (body["model"] != "base") + rng.gauss(0, noise)


def test_requests_use_adapter_unless_disabled(mock_server, create_backend, adapter):
    mock_server.get_logprob = build_logprob_fn(0.5, noise=0.05)
    backend = create_backend(adapter)
    with backend.disable_adapter():
        backend.run([request_completion(Request([40], 1))])
    backend.run([request_completion(Request([40], 1))])
    [(name, path)] = mock_server.adapters.items()
    assert path == str(adapter)
    assert [body["model"] for body in mock_server.request_bodies] == ["base", name]


@pytest.mark.parametrize(("effect", "noise"), [(0, 0), (0.001, 0), (0, 0.1), (0.1, 0.1)])
def test_adapter_with_effect_within_noise_is_rejected(mock_server, create_backend, adapter, effect, noise):
    mock_server.get_logprob = build_logprob_fn(effect, noise)
    with pytest.raises(InputError, match="may be ignoring it"):
        create_backend(adapter)


def test_adapter_is_reloaded_only_when_its_weights_change(mock_server, create_backend, adapter):
    mock_server.get_logprob = build_logprob_fn(1)
    create_backend(adapter), create_backend(adapter)
    assert len(mock_server.adapters) == 1
    save_file({"lora_A.weight": torch.ones(1)}, adapter / "adapter_model.safetensors")
    create_backend(adapter)
    assert len(mock_server.adapters) == 2


@pytest.mark.parametrize(
    ("feature", "cause"), [("supports_adapters", "HTTP 404"), ("returns_token_ids", "no log-prob")]
)
def test_server_without_adapter_loading_or_logprobs_is_rejected(
    mock_server, create_backend, adapter, feature, cause
):
    setattr(mock_server, feature, False)
    with pytest.raises(InputError, match=f"{cause}.*--enable-lora"):
        create_backend(adapter)


def test_qwen_adapter_is_served_under_multimodal_module_names(
    mock_server, create_backend, model_directories, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    hf_model = load_reference_model(model_directories["qwen"])
    hf_model.save_pretrained(tmp_path / "adapter")
    mock_server.get_logprob = build_logprob_fn(1)
    create_backend(tmp_path / "adapter")

    [served_directory] = map(Path, mock_server.adapters.values())
    served = load_file(served_directory / "adapter_model.safetensors")
    with torch.device("meta"):
        multimodal_model = Qwen3_5ForConditionalGeneration(
            Qwen3_5Config(text_config=hf_model.config.to_dict())
        )
    module_names = {key.removeprefix("base_model.model.").partition(".lora_")[0] for key in served}
    assert module_names <= dict(multimodal_model.named_modules()).keys()
    torch.testing.assert_close(
        {key.replace("language_model.", ""): weight for key, weight in served.items()},
        load_file(tmp_path / "adapter/adapter_model.safetensors"),
    )
    assert (served_directory / "adapter_config.json").read_text() == (
        tmp_path / "adapter/adapter_config.json"
    ).read_text()
