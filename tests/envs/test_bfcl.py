import decimal
import random
from importlib import import_module, metadata, util
from itertools import combinations

import pytest

from pipeline.common.errors import InputError
from pipeline.envs.bfcl import SETTINGS, official
from pipeline.envs.bfcl.prepare import VARIANTS
from pipeline.experience.demonstrations import execute_actions, run_expert_episode
from tests.envs.support import PreparedContract, run_miniature_study, start_episode

requires_bfcl = pytest.mark.skipif(not util.find_spec("bfcl_eval"), reason=official.INSTALL_COMMAND)
CHECKER_MODULE = "bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker"
EXECUTOR_MODULE = "bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils"
FILE_SYSTEM_GOAL = "multi_turn_base_1"  # has four requests


@pytest.fixture(scope="module")
def settings():
    return SETTINGS()


@pytest.fixture(scope="module")
def prepared_directory(settings, tmp_path_factory):
    if not util.find_spec("bfcl_eval"):
        pytest.skip(official.INSTALL_COMMAND)
    settings.prepare(None, directory := tmp_path_factory.mktemp("bfcl"))
    return directory


@pytest.fixture(scope="module")
def env(settings, prepared_directory):
    return settings.open(prepared_directory)


class TestBFCL(PreparedContract):
    pass


def read_official_tasks(category):
    """Return (entry, gold calls) for each task in the package's files."""
    name = f"BFCL_v4_multi_turn_{category}.json"
    answers = official.read_records(official.get_data_path("possible_answer", name))
    entries = official.read_records(official.get_data_path(name))
    return [(entry, answer["ground_truth"]) for entry, answer in zip(entries, answers, strict=True)]


def run_official_checker(entry, gold_calls, calls_by_request, run_name):
    """The official harness passes calls to `eval`, so give it only calls taken from the gold data."""
    steps = [[[call] for call in calls] for calls in calls_by_request]
    return import_module(CHECKER_MODULE).multi_turn_checker(steps, gold_calls, entry, "", run_name)["valid"]


def run_calls(env, goal, calls_by_request):
    episode_env, page = start_episode(env, goal)
    replies = [(None, action) for calls in calls_by_request for action in [*calls, "reply[]"]]
    return execute_actions(episode_env, page, replies, 99)


def test_action_text_is_never_evaluated(env, tmp_path, monkeypatch):
    evaluated = []
    monkeypatch.setattr(import_module(EXECUTOR_MODULE), "eval", evaluated.append, raising=False)
    code = f"open({str(tmp_path / 'created')!r}, 'w')"
    episode_env, _ = start_episode(env, FILE_SYSTEM_GOAL)
    for action in (code, f"echo(content={code})", "_load_scenario({})", "__init__()"):
        assert episode_env.step(action)[4]["valid"] is False
    assert "open(" in episode_env.step(f"echo(content={code!r})")[0]
    assert run_expert_episode(episode_env, FILE_SYSTEM_GOAL, 40).success
    assert not evaluated and not list(tmp_path.iterdir())


def test_variant_splits_contain_only_test_tasks(env):
    task_numbers = {split: {goal.rpartition("_")[2] for goal in env.goals(split)} for split in env.splits}
    assert [len(task_numbers[split]) for split in ("train", "validation", "test")] == [130, 20, 50]
    assert all(task_numbers[split] == task_numbers["test"] for split in VARIANTS)
    texts = {entry["id"]: str(entry["question"][0]) for entry, _ in read_official_tasks("base")}
    first_requests = [{texts[goal] for goal in env.goals(split)} for split in ("train", "validation", "test")]
    assert all(first.isdisjoint(second) for first, second in combinations(first_requests, 2))


def test_withheld_function_is_listed_from_its_request_onward(env):
    episode = run_expert_episode(env.spawn(), "multi_turn_miss_func_1", 40)
    assert ["mv(source" in turn.page for turn in episode.turns[:5]] == [False, False, False, True, True]
    assert "mv(source" in start_episode(env, FILE_SYSTEM_GOAL)[1]
    assert ("mv(", ")") not in start_episode(env, episode.goal)[0].list_action_templates()


def test_failed_request_is_not_observable_and_gives_zero_reward(env):
    gold_calls = read_official_tasks("base")[1][1]
    passed = run_calls(env, FILE_SYSTEM_GOAL, gold_calls)
    failed = run_calls(env, FILE_SYSTEM_GOAL, [["pwd()"], *gold_calls[1:]])
    assert [turn.page for turn in passed.turns[2:]] == [turn.page for turn in failed.turns[2:]]
    assert (failed.status, failed.reward, failed.details["requests_passed"]) == ("done", 0, 0.75)
    unfinished = run_calls(env, FILE_SYSTEM_GOAL, gold_calls[:-1])
    assert (unfinished.status, unfinished.reward) == ("step_limit", 0)


def test_write_in_branch_does_not_affect_parent(env):
    parent, _ = start_episode(env, FILE_SYSTEM_GOAL)
    branch = parent.branch()
    branch.step("mkdir('cellar')")
    assert "cellar" in branch.step("ls()")[0] and "cellar" not in parent.step("ls()")[0]
    assert branch.summarize_step() == 'It returns {"current_directory_content": ["workspace", "cellar"]}'


def test_calls_are_normalized_and_admissible_calls_are_valid(env):
    episode_env, page = start_episode(env, FILE_SYSTEM_GOAL)
    assert (
        episode_env.normalize_action(' mv(destination="b",source="a")') == "mv(source='a', destination='b')"
    )
    assert episode_env.normalize_action("mv('a', 'b')") == "mv(source='a', destination='b')"
    assert all(
        episode_env.branch().step(action)[4]["valid"] for action in episode_env.list_admissible_actions()
    )
    next_page, _, _, _, info = episode_env.step("mv('a')")
    assert "missing 1 required" in next_page and not info["valid"]
    assert env.goal_for(page) == FILE_SYSTEM_GOAL


def test_calculator_bounds_arguments_and_restores_global_precision(env):
    goal = next(
        entry["id"] for entry, _ in read_official_tasks("base") if "MathAPI" in entry["involved_classes"]
    )
    episode_env, mpmath = start_episode(env, goal)[0], import_module("mpmath")
    expected_precisions = mpmath.mp.dps, decimal.getcontext().prec
    assert "1.41" in episode_env.step("square_root(2, 3)")[0]
    assert episode_env.step("logarithm(8, 2, 3)")[4]["valid"]
    assert (mpmath.mp.dps, decimal.getcontext().prec) == expected_precisions
    assert "exponent must be a number from" in episode_env.step("power(7, 20000)")[0]
    assert "takes numbers" in episode_env.step("multiply('7', 3)")[0]


def test_described_view_includes_function_descriptions(prepared_directory):
    signatures_env, described_env = (
        SETTINGS(functions=view).open(prepared_directory) for view in ("signatures", "described")
    )
    assert "\ncd(folder: str)\n" in start_episode(signatures_env, FILE_SYSTEM_GOAL)[1]
    assert "\ncd(folder: str) | Change the current" in start_episode(described_env, FILE_SYSTEM_GOAL)[1]
    assert described_env.build_worked_example().success


def mutate_calls(gold_calls, rng):
    """Drop one call, repeat it, or move it to the start of a request."""
    calls_by_request = [list(calls) for calls in gold_calls]
    calls = rng.choice([calls for calls in calls_by_request if calls])
    call = calls.pop(index := rng.randrange(len(calls)))
    if (mutation := rng.choice(["drop", "repeat", "move"])) == "repeat":
        calls[index:index] = [call, call]
    elif mutation == "move":
        rng.choice(calls_by_request).insert(0, call)
    return calls_by_request


@pytest.mark.parametrize("stride", [25, pytest.param(1, marks=pytest.mark.slow)])
def test_success_matches_official_checker(env, stride):
    results = []
    tasks = [task for category in ("base", *VARIANTS) for task in read_official_tasks(category)[::stride]]
    for entry, gold_calls in tasks:
        episode = run_expert_episode(env.spawn(), entry["id"], SETTINGS().max_steps)
        assert episode.success and all(turn.valid for turn in episode.turns), entry["id"]
        expert_calls = [[]]
        for turn in episode.turns[:-1]:
            if turn.event == "reply":
                expert_calls.append([])
            else:
                expert_calls[-1].append(turn.action)
        assert run_official_checker(entry, gold_calls, expert_calls, f"expert{stride}"), entry["id"]

        mutated_calls = mutate_calls(gold_calls, random.Random(entry["id"]))
        results.append(run_official_checker(entry, gold_calls, mutated_calls, f"mutated{stride}"))
        assert run_calls(env, entry["id"], mutated_calls).success == results[-1], entry["id"]
    assert len(results) == 800 // stride and set(results) == {True, False}


@requires_bfcl
def test_empty_train_split_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"test_tasks=190 .* leave a split empty"):
        SETTINGS(test_tasks=190).prepare(None, tmp_path)


@pytest.mark.parametrize("installed_version", [None, "2025.1.1"])
def test_missing_or_mismatched_package_error_names_install_command(tmp_path, monkeypatch, installed_version):
    monkeypatch.setattr(
        metadata, "version", lambda name: installed_version or metadata.distribution("missing package")
    )
    for operation in (lambda: SETTINGS().prepare(None, tmp_path), lambda: SETTINGS().open(tmp_path)):
        with pytest.raises(InputError, match="pip install --no-deps bfcl-eval=="):
            operation()


@requires_bfcl
@pytest.mark.slow
def test_workflow_runs_miniature_study(tmp_path, llama_directory):
    run_miniature_study(tmp_path, llama_directory, {"kind": "bfcl", "max_steps": 6})
