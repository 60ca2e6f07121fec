import re

import pytest
from pydantic import BaseModel

from pipeline.common.errors import InputError
from pipeline.study.config import StudyEntries
from tests.support import ROOT, load_default_config


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"trainig": {}}, "unknown key 'trainig': did you mean 'training'?"),
        ({"training": {"rnak": 8}}, "training: unknown key 'rnak': did you mean 'rank'?"),
        (
            {"training": {"lr": "fast"}},
            "training.lr: Input should be a valid number, unable to parse string as a number, found 'fast'",
        ),
        ({"training": 3}, "training: expected a mapping, found 3"),
        (
            {"methods": {"iwm": {"tagret": "raw"}}},
            "methods.iwm: unknown key 'tagret': did you mean 'target'?",
        ),
        (
            {"methods": {"unused": {"kind": "iwm", "k": 0}}},
            "methods.unused.k: Input should be greater than or equal to 1, found 0",
        ),
        (
            {"methods": {"mine": {"kind": "grop"}}},
            "methods.mine.kind: unknown kind 'grop': did you mean 'grpo'?",
        ),
        (
            {"methods": {"il": {"start": "grpo_il"}}},
            "methods.il.start: the methods form a cycle: il -> grpo_il -> il",
        ),
        ({"envs": {"shop": {"veiw": "text"}}}, "envs.shop: unknown key 'veiw': did you mean 'view'?"),
        (
            {"model": "smollm2-135"},
            "model: no entry 'smollm2-135' under models: did you mean 'smollm2-135m'?",
        ),
        ({"lifetime": {"windwo": 1}}, "lifetime: unknown key 'windwo': did you mean 'window'?"),
        ({"modes": {"hybrid": {"repaly": 1}}}, "modes.hybrid: unknown key 'repaly': did you mean 'replay'?"),
        (
            {"studies": {"mine": ["hybird"]}},
            "studies.mine: no entry 'hybird' under methods or modes: did you mean 'hybrid'?",
        ),
        (
            {"studies": {"mine": ["modes.frozn"]}},
            "studies.mine: no entry 'frozn' under modes: did you mean 'frozen'?",
        ),
        (
            {"methods": {"frozen": {"kind": "act"}}, "studies": {"mine": ["frozen"]}},
            "studies.mine: 'frozen' is both a method and a mode: write methods.frozen or modes.frozen",
        ),
        ({"studies": {"scaling": []}}, "studies.scaling: expected at least one method, found []"),
        (
            {"included_studies": {"rl": ["scalng"]}},
            "included_studies.rl: no entry 'scalng' under studies: did you mean 'scaling'?",
        ),
        (
            {"publish": {"studies": ["lifetme"]}},
            "publish.studies: no entry 'lifetme' under studies: did you mean 'lifetime'?",
        ),
    ],
)
def test_load_error_is_reported_once_with_key_path(overrides, message):
    with pytest.raises(InputError) as error_info:
        load_default_config(**overrides)
    assert str(error_info.value) == f"the config: {message}"


@pytest.mark.parametrize(
    ("section", "name", "kind"),
    [("methods", "lifetime", "et"), ("envs", "format1", "webshop"), ("envs", "published", "webshop")],
)
def test_reserved_name_is_rejected(section, name, kind):
    with pytest.raises(InputError, match=f"{section}.{name}: the name is reserved for a directory"):
        load_default_config(**{section: {name: {"kind": kind}}})


@pytest.mark.parametrize(
    ("overrides", "name", "message"),
    [
        ({"rollouts": {"k": 2}}, "iwm", "methods.iwm.k: k=8 exceeds rollouts.k=2"),
        ({"rollouts": {"k": 2}}, "grpo_iwm", "methods.iwm.k: k=8 exceeds rollouts.k=2"),
        ({"training": {"processes": 2}}, "grpo", "methods.grpo: .*training.processes"),
        ({"agent": {"max_reply_tokens": 16}}, "long_cot", "methods.long_cot: .*max_reply_tokens"),
        ({"agent": {"format": "react"}}, "et", "methods.et: .*react"),
        ({"methods": {"il": {"kind": "act"}}}, "iwm", "methods.iwm.budget: expected a method that trains"),
        ({"methods": {"il": {"start": "iwm"}}}, "il", "methods.iwm.budget: .* cycle: il -> iwm -> il"),
        ({"methods": {"il": {"start": "ett"}}}, "il", "methods.il.start: no entry 'ett' under methods"),
        ({"methods": {"il": {"env": "shpo"}}}, "il", "methods.il.env: no entry 'shpo' under envs"),
        (
            {"methods": {"et": {"env": "webshop", "control": "baseline"}}},
            "et",
            "methods.et.control: a control needs the same env, model and split: the method has env=webshop",
        ),
    ],
)
def test_unrunnable_method_is_rejected_only_when_requested(overrides, name, message):
    config = load_default_config(**overrides)
    assert config.get_method("act") is config.methods["act"]
    with pytest.raises(InputError, match=f"^the config: {message}"):
        config.get_method(name)


@pytest.mark.parametrize(
    ("mode_entry", "message"),
    [
        ({"start": "act"}, "modes.hybrid.start: expected a method that trains an adapter, found 'act'"),
        ({"start": "iwm"}, "methods.iwm.k: k=8 exceeds rollouts.k=2"),
        ({"control": "frozn"}, "modes.hybrid.control: no entry 'frozn' under modes"),
    ],
)
def test_unrunnable_mode_is_rejected_only_when_requested(mode_entry, message):
    config = load_default_config(rollouts={"k": 2}, modes={"hybrid": mode_entry})
    assert config.get_mode("frozen") is config.modes["frozen"]
    with pytest.raises(InputError, match=message):
        config.get_mode("hybrid")


@pytest.mark.parametrize(
    ("getter", "name"),
    [
        ("get_env", "webshop"),
        ("get_model", "smollm2-360m"),
        ("get_method", "chat_react"),
        ("get_mode", "everything"),
        ("resolve_study", "prompted"),
    ],
)
def test_unknown_name_gets_suggestion(getter, name):
    with pytest.raises(InputError, match=f"no entry '{name[:-1]}' .*did you mean '{name}'"):
        getattr(load_default_config(), getter)(name[:-1])


def test_control_may_name_default_model_explicitly():
    config = load_default_config(methods={"et": {"model": "smollm2-135m", "control": "baseline"}})
    assert config.get_method("et").control == "baseline"


def test_exponent_without_decimal_point_parses_as_float():
    assert load_default_config(training={"lr": "1e-4"}).methods["et"].training.lr == 0.0001


def test_entry_overrides_start_which_overrides_shared_section():
    methods = load_default_config(
        agent={"window": 999, "history": 7},
        methods={
            "il": {"agent": {"format": "chat"}, "training": {"rank": 3}},
            "grpo_il": {"agent": {"window": 500}},
        },
    ).methods
    agents = [methods[name].agent for name in ("et", "il", "grpo_il")]
    assert [(agent.window, agent.history, agent.format) for agent in agents] == [
        (999, 7, "flat"),
        (999, 2, "chat"),
        (500, 2, "chat"),
    ]
    grpo = methods["grpo_il"]
    assert (grpo.training.rank, grpo.training.lr, grpo.agent.example) == (3, 3e-6, False)


def test_method_inherits_env_and_model_but_not_evaluation_from_start():
    parent = {"kind": "et", "env": "webshop", "model": "smollm2-360m", "evaluation": {"goals": 7}}
    config = load_default_config(methods={"parent": parent, "child": {"kind": "reuse", "start": "parent"}})
    child = config.get_method("child")
    assert (child.env, config.list_models(child)) == ("webshop", ["smollm2-360m"])
    assert (config.get_method("parent").evaluation.goals, child.evaluation.goals) == (7, 30)


def test_study_with_any_name_mixes_methods_and_modes():
    config = load_default_config(
        methods={"frozen": {"kind": "act"}},
        studies={"my_lifetime_ablation": ["il", "hybrid", "methods.frozen", "modes.frozen"]},
    )
    assert config.resolve_study("my_lifetime_ablation") == StudyEntries(
        ["il", "frozen"], ["hybrid", "frozen"]
    )


def test_built_in_study_resolves_ambiguous_name_without_prefix():
    config = load_default_config(
        methods={"frozen": {"kind": "act"}}, studies={"scaling": ["frozen"], "lifetime": ["frozen"]}
    )
    assert config.resolve_study("scaling") == StudyEntries(["frozen"], [])
    assert config.resolve_study("lifetime") == StudyEntries([], ["frozen"])


def test_included_studies_are_transitive_and_deduplicated():
    config = load_default_config(
        studies={"scaling": ["act", "et"], "mine": ["et", "hybrid"]},
        included_studies={"mine": ["cer", "mine"]},
    )
    assert config.resolve_study("mine") == StudyEntries(["act", "et", "cer_offline"], ["hybrid"])


def test_published_studies_default_to_all_and_always_include_scaling():
    config = load_default_config(studies={"mine": ["il"]})
    assert config.list_published_studies() == list(config.studies)
    assert load_default_config(publish={"studies": ["rl"]}).list_published_studies() == ["scaling", "rl"]
    assert load_default_config(publish={"studies": []}).list_published_studies() == ["scaling"]


def iterate_keys(value):
    if isinstance(value, BaseModel):
        yield from type(value).model_fields
    if isinstance(value, BaseModel | dict):
        for child in dict(value).values():
            yield from iterate_keys(child)


def test_every_config_key_is_documented():
    docs = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    documented_keys = set(re.findall(r"[`.](\w+)(?=[`:.])", docs))
    assert set(iterate_keys(load_default_config())) - documented_keys == set()
