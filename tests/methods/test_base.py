"""What methods declare, and how their classes are loaded."""

import re

import pytest
import yaml
from pydantic import TypeAdapter

from pipeline.common.errors import InputError
from pipeline.methods.base import AnyMethod, load_method_class
from pipeline.records import MethodSpec
from tests.support import ROOT, build_experience, create_scripted_context

validate_method = TypeAdapter(AnyMethod).validate_python

PLUGIN_SOURCE = """
from pipeline.methods.il import Imitation

class Custom(Imitation):
    size: int = 2
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize("kind", ["base", "kinds", "memory", "scripted", "supervised"])
def test_helper_modules_are_not_kinds(kind):
    with pytest.raises(InputError, match=f"unknown kind '{kind}'") as error:
        load_method_class(kind)
    assert len(re.findall(rf"\b{kind}\b", str(error.value))) == 1


@pytest.mark.parametrize("kind", ["custom_method.py", "custom_method.py:Custom", "custom_method:Custom"])
def test_plugin_references_load_the_class(tmp_path, kind):
    (tmp_path / "custom_method.py").write_text(PLUGIN_SOURCE)
    method = validate_method({"kind": kind, "size": 5})
    assert (type(method).__name__, method.size, method.get_spec().kind) == ("Custom", 5, kind)


def test_spec_omits_the_directory_of_an_absolute_plugin_path(tmp_path):
    (tmp_path / "custom_method.py").write_text(PLUGIN_SOURCE)
    assert validate_method({"kind": str(tmp_path / "custom_method.py")}).get_spec().kind == "custom_method.py"


def test_plugin_that_exports_another_type_raises_input_error(tmp_path):
    (tmp_path / "wrong.py").write_text("METHOD = 3")
    with pytest.raises(InputError, match=r"wrong\.py: expected a subclass of Method, found 3"):
        load_method_class("wrong.py")


@pytest.mark.parametrize("parameter_name", ["context", "desk"])  # the parameter is positional
def test_documented_plugin_weights_the_last_action(mini_shop, llama_directory, tmp_path, parameter_name):
    page = (ROOT / "docs/adding-a-method.md").read_text()
    source, config = (re.search(f"```{name}\n(.*?)```", page, re.DOTALL)[1] for name in ("python", "yaml"))
    (tmp_path / "last_action.py").write_text(source.replace("context", parameter_name))
    method = validate_method(yaml.safe_load(config)["methods"]["last_action"])
    experience = build_experience(mini_shop, 1)
    context = create_scripted_context(mini_shop, llama_directory, [])
    weights = [max(example.weights) for example in method.iterate_training_examples(context, experience)]
    assert weights == [1] * (len(experience.demonstrations[0].turns) - 1) + [5]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"kind": "et", "agent": {"history": 2}}, MethodSpec("et", "experience_tuning", history=2)),
        ({"kind": "iwm_sr"}, MethodSpec("iwm_sr", "early_experience", k=3)),
        ({"kind": "grpo", "start": "il"}, MethodSpec("grpo", "rl", start="il")),
        ({"kind": "cer"}, MethodSpec("cer", "cer", control="chat_act", memory=True)),
    ],
)
def test_spec_describes_the_entry(entry, expected):
    assert validate_method(entry).get_spec() == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"kind": "et"}, set()),
        ({"kind": "et", "restricted": True}, {"admissible_actions"}),
        ({"kind": "sr"}, {"admissible_actions", "branching", "summary"}),
        ({"kind": "cer", "memory": {"source": "exploration"}}, {"admissible_actions"}),
        ({"kind": "baseline"}, {"baseline"}),
        ({"kind": "expert"}, {"expert"}),
    ],
)
def test_required_capabilities_follow_the_settings(entry, expected):
    assert validate_method(entry).list_required_capabilities() == expected


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "et", "agent": {"format": "react"}}, "agent.format=react"),
        ({"kind": "grpo", "training": {"processes": 2}}, "training.processes=2"),
        ({"kind": "long_cot", "thought_tokens": 100}, "thought_tokens=100"),
    ],
)
def test_conflicting_settings_validate_but_are_not_runnable(entry, message):
    method = validate_method(entry)
    with pytest.raises(ValueError, match=message):
        method.check_runnable()


@pytest.mark.parametrize("kind", ["et", "act"])
def test_several_processes_are_runnable_without_online_learning(kind):
    validate_method({"kind": kind, "training": {"processes": 2}}).check_runnable()
