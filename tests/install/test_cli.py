import io
import random
import sys

import pytest

from pipeline.cli.main import main
from pipeline.envs.webshop import make
from pipeline.study.config_files import DEFAULT_STUDY_FILE


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setattr(sys, "argv", ["experience-tuning"])


def test_init_copies_preset_and_never_overwrites(tmp_path):
    main(["init"])
    assert (tmp_path / "config.yaml").read_text() == DEFAULT_STUDY_FILE.read_text()
    (tmp_path / "config.yaml").write_text("n: 3\n")
    with pytest.raises(SystemExit, match=r"config\.yaml: not written: File exists"):
        main(["init"])
    assert (tmp_path / "config.yaml").read_text() == "n: 3\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("init confg", "no preset 'confg': did you mean 'config'"),
        ("--configfile config/confg.yaml", "no such file or preset: did you mean 'config/config.yaml'"),
        ("play --goal nonsense", "goal .*nonsense"),
        ("play --catalogue small --data-dir nowhere", "nowhere/.*no such file"),
    ],
)
def test_invalid_argument_exits_with_message_and_writes_nothing(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments.split())
    assert not list(tmp_path.iterdir())


def test_clean_receives_its_arguments(monkeypatch):
    calls = []
    monkeypatch.setattr("pipeline.cli.main.run_clean", calls.append)
    main(["clean", "--delete"])
    assert calls == [["--delete"]]


def test_play_with_expert_actions_prints_expert_reward(monkeypatch, capsys):
    env = make(catalogue="generated", view="compact")
    env.reset(options={"goal": "webshop_6"})
    input_lines = ["", "nonsense"]
    for action in env.generate_expert_actions(random.Random(0)):
        env.step(action)
        input_lines.append(action)
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(input_lines)))
    main(["play", "--goal", "webshop_6"])
    output = capsys.readouterr().out
    assert env.task in output and "> search[...]" in output
    assert env.outcome().reward > 0 and f"Reward {env.outcome().reward:.2f};" in output


def test_play_exits_at_end_of_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("search[lamp]\n"))
    main(["play"])
    assert capsys.readouterr().out.endswith("Exited before the episode ended.\n")
