"""Environment calls that block, on the in-process engine and on a server."""

import threading
from collections import defaultdict

import pytest

from pipeline.agents.base import Policy
from pipeline.agents.rollout import EnvError, run_episode, run_rollout
from pipeline.model.generation import workers
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import Request
from pipeline.model.generation.server import ServerBackend
from pipeline.model.settings import ServerSettings
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.records import Turn
from tests.agents.door_env import DOOR_COUNT, DoorEnv
from tests.serving.mock_server import run_mock_server
from tests.support import generate_random_tokens, load_language_model

DEADLOCK_TIMEOUT_SECONDS = 20  # only reached if a test fails
BATCH_SIZE = 3
GOALS = list("01234")


class SamplingPolicy(Policy):
    """Samples a reply in every turn, and submits `open` whatever the reply is."""

    def act(self, observation, available_actions, temperature, seed):
        output = yield Request(generate_random_tokens(10 + seed % 30, seed), 2 + seed % 5, None, 1.0, seed)
        return Turn(observation, "open", reply=str(output.token_ids))


@pytest.fixture(params=["engine", "server"])
def backend(request, llama_directory):
    if request.param == "engine":
        yield LLMEngine(load_language_model(llama_directory), BATCH_SIZE)
        return
    tokenizer = Tokenizer(llama_directory)
    with run_mock_server(tokenizer) as server:
        yield ServerBackend(ServerSettings(url=server.url, concurrency=BATCH_SIZE), "base", tokenizer, None)


def run_goals(backend, env, on_done=None):
    return backend.run((run_episode(env, goal, SamplingPolicy(), 15) for goal in GOALS), on_done)


@pytest.mark.parametrize("blocking_method", ["reset", "step", "close"])
def test_other_episodes_finish_while_one_call_blocks(backend, blocking_method):
    others_finished, finish_order = threading.Event(), []

    def hook(method_name, env):
        if (method_name, env.goal) == (blocking_method, "0"):
            others_finished.wait(DEADLOCK_TIMEOUT_SECONDS)

    def on_done(index, episode):
        finish_order.append(index)
        if len(finish_order) == len(GOALS) - 1:
            others_finished.set()

    episodes = run_goals(backend, DoorEnv(hook, thread_safe=True), on_done)
    assert finish_order[-1] == 0
    assert episodes == run_goals(backend, DoorEnv(step_may_block=False))


def test_steps_of_thread_safe_env_overlap(backend):
    barrier = threading.Barrier(BATCH_SIZE, timeout=DEADLOCK_TIMEOUT_SECONDS)
    env = DoorEnv(lambda method_name, env: method_name == "step" and barrier.wait(), thread_safe=True)
    rollouts = backend.run(run_rollout(env, goal, SamplingPolicy(), 15) for goal in GOALS[:BATCH_SIZE])
    assert [(rollout.episode.status, len(rollout.samples)) for rollout in rollouts] == [
        ("done", DOOR_COUNT)
    ] * BATCH_SIZE


def test_generation_continues_while_env_that_is_not_thread_safe_blocks(backend):
    step_started, generation_finished, step_results = threading.Event(), threading.Event(), []

    def hook(method_name, env):
        if method_name == "step":
            step_started.set()
            step_results.append(generation_finished.wait(DEADLOCK_TIMEOUT_SECONDS))

    def generate_during_step():
        while not step_started.is_set():
            yield Request([40], 1, temperature=1.0)
        yield Request([41], 5, None)
        generation_finished.set()

    backend.run([run_episode(DoorEnv(hook), "0", SamplingPolicy(), 1), generate_during_step()])
    assert step_results == [True]


@pytest.mark.parametrize(
    ("options", "thread_count", "uses_main_thread"),
    [({"thread_safe": True}, len(GOALS), False), ({}, 1, False), ({"step_may_block": False}, 1, True)],
)
def test_all_calls_of_an_episode_run_on_one_thread(
    backend, monkeypatch, options, thread_count, uses_main_thread
):
    monkeypatch.setattr(workers, "CALL_TIMEOUT_SECONDS", 0)
    threads_by_env, method_names = defaultdict(set), set()

    def hook(method_name, env):
        threads_by_env[env].add(threading.current_thread())
        method_names.add(method_name)

    run_goals(backend, DoorEnv(hook, **options))
    assert method_names == {"spawn", "reset", "step", "outcome", "close"}
    assert [len(threads) for threads in threads_by_env.values()] == [1] * len(GOALS)
    threads = set.union(*threads_by_env.values())
    assert (len(threads), threading.current_thread() in threads) == (thread_count, uses_main_thread)
    assert all(thread.is_alive() == uses_main_thread for thread in threads)


@pytest.mark.parametrize("thread_safe", [True, False])
def test_fast_env_keeps_batch_composition_and_call_order(llama_directory, monkeypatch, thread_safe):
    # No call is slow under these limits, whatever the machine's load.
    monkeypatch.setattr(workers, "CALL_TIMEOUT_SECONDS", DEADLOCK_TIMEOUT_SECONDS)
    monkeypatch.setattr(workers, "SLOW_CALL_SECONDS", DEADLOCK_TIMEOUT_SECONDS)

    def record_events(**options):
        model, events = load_language_model(llama_directory), []
        model.decoder.embed_tokens.register_forward_pre_hook(
            lambda _, inputs: events.append(inputs[0].tolist())
        )
        env = DoorEnv(lambda method_name, env: events.append((method_name, env.goal)), **options)
        run_goals(LLMEngine(model, BATCH_SIZE), env)
        return events

    assert record_events(thread_safe=thread_safe) == record_events(step_may_block=False)


def test_function_is_slow_only_while_enough_recent_calls_were_slow():
    pool = workers.WorkerPool()
    for _ in range(workers.MIN_SLOW_CALLS):
        assert not pool.is_slow("step")
        pool.record_call("step", is_slow=True)
    assert pool.is_slow("step") and not pool.is_slow("reset")
    for _ in range(workers.HISTORY_LENGTH):
        pool.record_call("step", is_slow=False)
    assert not pool.is_slow("step")


@pytest.mark.parametrize("thread_safe", [True, False])
def test_step_error_on_worker_thread_ends_only_its_episode(backend, monkeypatch, thread_safe):
    monkeypatch.setattr(workers, "CALL_TIMEOUT_SECONDS", 0)

    def hook(method_name, env):
        if (method_name, env.goal) == ("step", "1"):
            raise StopIteration  # must not be taken for the end of the coroutine

    statuses = [episode.status for episode in run_goals(backend, DoorEnv(hook, thread_safe))]
    assert statuses == ["done", "env_error", "done", "done", "done"]


@pytest.mark.parametrize("thread_safe", [True, False])
def test_reset_error_reports_finished_episodes_and_closes_every_env(backend, thread_safe):
    open_threads, finished_episodes = {}, []

    def hook(method_name, env):
        if method_name == "spawn":
            open_threads[env] = threading.current_thread()
        elif method_name == "close" and open_threads[env] is threading.current_thread():
            del open_threads[env]
        elif (method_name, env.goal) == ("reset", GOALS[BATCH_SIZE]):
            raise OSError("no simulator")

    with pytest.raises(EnvError, match="no simulator") as error:
        run_goals(
            backend, DoorEnv(hook, thread_safe), lambda index, episode: finished_episodes.append(episode)
        )
    assert isinstance(error.value.__cause__, OSError)
    assert finished_episodes and not open_threads
