import json

import pytest

from pipeline.agents.context import PromptContext
from pipeline.agents.settings import AgentSettings
from pipeline.model.adapter import save_adapter
from pipeline.model.settings import ModelSettings
from pipeline.records import CellKey, MethodSpec, Provenance, TaskSpec
from tests.support import load_language_model


@pytest.mark.parametrize(
    ("view", "expected"), [("text", "in the `text` view of `shop`."), (None, "in `shop`.")]
)
def test_adapter_has_typed_provenance_and_no_absolute_path_except_base_model(
    mini_shop, llama_directory, tmp_path, view, expected
):
    prompt_file = tmp_path / "prompt.txt"
    prompt_file.write_text("Buy it.")
    model = load_language_model(llama_directory)
    agent = PromptContext(mini_shop, 3, model.tokenizer).stream_agent(AgentSettings(prompt_file=prompt_file))
    provenance = Provenance(
        CellKey("shop", "tiny", "custom", 2, 0),
        MethodSpec(kind=f"{tmp_path}/custom.py:Custom"),
        TaskSpec(view=view),
        settings={"sources": [str(tmp_path / "logs")], "model": "organization/model"},
    )
    directory = tmp_path / "adapter"
    save_adapter(directory, model, ModelSettings(path=str(llama_directory)), agent, provenance)

    metadata = json.loads((directory / "pipeline.json").read_text())
    assert metadata["key"] == {"env": "shop", "model": "tiny", "method": "custom", "n": 2, "seed": 0}
    assert metadata["method"]["kind"] == "custom.py:Custom"
    assert metadata["agent"]["prompt_file"] == "prompt.txt"
    assert metadata["settings"] == {"sources": ["logs"], "model": "organization/model"}
    model_card = (directory / "README.md").read_text()
    assert "# custom on shop" in model_card and expected in model_card
    peft_config = json.loads((directory / "adapter_config.json").read_text())
    assert peft_config["base_model_name_or_path"] == str(llama_directory)
    assert [path.name for path in directory.iterdir() if bytes(tmp_path) in path.read_bytes()] == []
