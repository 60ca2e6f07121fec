import shutil

import pytest
from snakemake.settings.types import ConfigSettings

from pipeline.common.errors import InputError
from pipeline.methods.memory import MemorySettings
from pipeline.study.config import load_config
from pipeline.study.config_files import PRESET_DIRECTORY, list_presets

STUDY_PRESETS = sorted(set(list_presets()) - {"base"})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_file(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    return write


def load_files(*paths, **command_line_values):
    """Load as `snakemake --configfile PATHS --config VALUES` does."""
    settings = ConfigSettings(config=command_line_values, configfiles=paths)
    return load_config(settings.overwrite_config, settings.configfiles)


def test_file_without_extends_overrides_default_study(write_file):
    config = load_files(write_file("mine.yaml", "seeds: [3]"))
    assert (config.seeds, config.env, config.training.rank) == ([3], "shop", 16)


@pytest.mark.parametrize("name", ["paper-27b.yaml", "paper-27b", "config/paper-27b.yaml"])
def test_extends_follows_preset_chain(write_file, name):
    config = load_files(write_file("mine.yaml", f"extends: {name}"))
    assert (config.model, config.env, config.training.rank) == (["qwen3.6-27b"], "word2world", 256)


def test_extends_without_config_file_works_as_in_module_import():
    assert load_config({"extends": "paper-27b.yaml"}).env == "word2world"


def test_extends_is_relative_to_each_file_and_later_files_win(write_file):
    write_file("shared/first.yaml", "{n: [1], seeds: [1], orders: [1], threads: 1}")
    write_file("shared/second.yaml", "{extends: first.yaml, seeds: [2], orders: [2], threads: 2}")
    third = write_file("studies/third.yaml", "{extends: ../shared/second.yaml, orders: [3], threads: 3}")
    config = load_files(third, write_file("last.yaml", "checkpoint_seconds: 5"), threads=4)
    assert (config.env, config.n, config.seeds, config.orders, config.threads) == ("shop", [1], [2], [3], 4)


def test_sibling_file_takes_precedence_over_preset(write_file):
    write_file("paper-9b.yaml", "seeds: [7]")
    config = load_files(write_file("mine.yaml", "extends: paper-9b.yaml"))
    assert (config.seeds, config.env) == ([7], "shop")


def test_file_with_preset_name_can_extend_that_preset(write_file):
    assert load_files(write_file("paper-9b.yaml", "extends: paper-9b.yaml")).env == "word2world"


def test_every_config_file_keeps_its_extends(write_file):
    write_file("common.yaml", "seeds: [7]")
    config = load_files(list_presets()["paper-27b"], write_file("mine.yaml", "extends: common.yaml"))
    assert (config.env, config.seeds, config.training.rank) == ("word2world", [7], 256)


def test_command_line_extends_replaces_that_of_file(write_file):
    config = load_files(write_file("mine.yaml", "extends: paper-9b.yaml"), extends="webshop-cpu.yaml")
    assert (config.env, config.model) == ("webshop", ["smollm2-135m"])


@pytest.mark.parametrize("preset", STUDY_PRESETS)
def test_preset_studies_are_runnable_and_copy_is_equivalent(preset, write_file):
    config = load_files(list_presets()[preset])
    for study_name in config.list_published_studies():
        entries = config.resolve_study(study_name)
        for name in entries.methods:
            config.get_method(name)
        for name in entries.modes:
            config.get_mode(name)
    copy = write_file("config.yaml", list_presets()[preset].read_text())
    assert load_files(copy).model_dump() == config.model_dump()


@pytest.mark.parametrize("copy_presets", [False, True])
def test_paper_preset_inherits_nothing_from_default_study(tmp_path, copy_presets):
    directory = shutil.copytree(PRESET_DIRECTORY, tmp_path / "copy") if copy_presets else PRESET_DIRECTORY
    config = load_files(directory / "paper-27b.yaml")
    memories = [config.get_method("cer_offline").memory, config.get_mode("cer_online").memory]
    assert [memory.page_tokens for memory in memories] == [MemorySettings().page_tokens] * 2
    assert config.get_env("webshop").view == "text"


def test_base_requires_env_model_and_n(write_file):
    with pytest.raises(InputError) as error_info:
        load_files(path := write_file("mine.yaml", "extends: base.yaml"))
    assert str(error_info.value).splitlines() == [
        f"{path}: {key}: Field required" for key in ("env", "model", "n")
    ]


def test_parent_file_supports_yte_and_json(write_file):
    write_file("grid.yaml", "__use_yte__: true\nseeds: ?list(range(3))")
    write_file("parent.json", '{"extends": "grid.yaml", "n": [5]}')
    config = load_files(write_file("mine.yaml", "extends: parent.json"))
    assert (config.seeds, config.n) == ([0, 1, 2], [5])


@pytest.mark.parametrize(
    ("parent_text", "message"),
    [
        (
            "extends: mine.yaml",
            r"extends: the files form a cycle: .*mine.yaml -> .*parent.yaml -> .*mine.yaml",
        ),
        ("extends: parent.yaml", r"extends: the files form a cycle: \S*parent.yaml -> \S*parent.yaml"),
        ("extends: paper-9.yaml", r"extends: 'paper-9.yaml' is not a preset.*did you mean 'paper-9b.yaml'"),
        ("extends: [a, b]", r"extends: expected the name of one preset or file, found \['a', 'b'\]"),
        ("extends: false", "extends: expected the name of one preset or file, found False"),
        ("extends: ''", "extends: expected the name of one preset or file, found ''"),
        ("n: [1,\nseeds: }", "(?s:.*)line 2"),
        ("- a list", ".*keys at top level"),
        ("training: {rnak: 1}", "training: unknown key 'rnak'"),
        ("seeds: [-1]", "seeds.0: Input should be greater than or equal to 0"),
    ],
)
def test_error_in_parent_names_parent_file(write_file, parent_text, message):
    parent = write_file("parent.yaml", parent_text)
    with pytest.raises(InputError, match=f"^{parent}: {message}"):
        load_files(write_file("mine.yaml", "extends: parent.yaml\ntraining: {rank: 2}"))


def test_non_utf8_parent_is_rejected(tmp_path):
    (tmp_path / "parent.yaml").write_bytes("# café".encode("latin-1"))
    with pytest.raises(InputError, match=r"parent\.yaml: not UTF-8"):
        load_config({"extends": "parent.yaml"})


def test_invalid_command_line_value_is_not_attributed_to_file(write_file):
    with pytest.raises(InputError, match=r"^the config: threads: "):
        load_files(write_file("mine.yaml", "threads: 1"), threads=0)


def test_unrunnable_entry_error_names_config_file(write_file):
    config = load_files(path := write_file("mine.yaml", "rollouts: {k: 2}"))
    with pytest.raises(InputError, match=f"^{path}: methods.iwm.k: "):
        config.get_method("iwm")
