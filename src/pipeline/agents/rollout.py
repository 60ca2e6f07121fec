"""The rollout loop. An episode is a coroutine, so a back end advances many episodes together."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from pipeline.agents.base import AvailableActions, Policy
from pipeline.agents.react_agent import THOUGHT_FEEDBACK
from pipeline.common.errors import InputError
from pipeline.common.seeds import derive_seed
from pipeline.envs.base import Outcome, TextEnv
from pipeline.model.generation.requests import GenerationCoroutine, Request
from pipeline.model.generation.workers import Worker, acquire_worker
from pipeline.model.tokenization.stream import Example
from pipeline.records import Episode, Status, Turn

logger = logging.getLogger("pipeline")

NO_ACTION_FEEDBACK = "That reply had no action. Write 'Action:' and then one action."
LOOP_FEEDBACK = "You have done that here before. Try something else."


class EnvError(Exception):  # not RuntimeError, which `contextmanager` drops if a StopIteration caused it
    """An environment raised an exception other than InputError."""


@dataclass(frozen=True, slots=True)
class TokenSample:
    """A prompt and the tokens that were generated for it."""

    prompt_token_ids: list[int]
    token_ids: list[int]
    logprobs: list[float] | None  # see CompletionOutput.logprobs
    position_offset: int = 0

    def to_example(self) -> Example:
        """Return a training example that supervises `token_ids`."""
        return Example.completion(self.prompt_token_ids, self.token_ids, self.position_offset)


@dataclass(frozen=True, slots=True)
class Rollout:
    episode: Episode
    samples: list[TokenSample]  # one per request, which is one per turn unless a policy overrides decoding


@contextmanager
def wrap_env_errors() -> Iterator[None]:
    """Re-raise exceptions as EnvError, to distinguish an environment's errors from the pipeline's."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise EnvError(f"the environment failed: {type(error).__name__}: {error}") from error


def step_env_raw(env: TextEnv, turn: Turn) -> str:
    """Submit `turn.action`, record the transition in `turn`, and return the next observation."""
    observation, reward, terminated, truncated, info = env.step(turn.action or "")
    turn.reward, turn.terminated, turn.truncated = float(reward), bool(terminated), bool(truncated)
    turn.valid = info["valid"]
    turn.event, turn.subject, turn.rank = info.get("event"), info.get("subject"), info.get("rank")
    return observation


def step_env(env: TextEnv, turn: Turn) -> tuple[str, bool]:
    """Like `step_env_raw`, but return (observation, done). The last observation may print the reward: it is ""."""
    observation = step_env_raw(env, turn)
    return ("", True) if turn.terminated or turn.truncated else (observation, False)


def _build_scored_episode(
    goal: str, task: str, turns: list[Turn], status: Status, outcome: Outcome
) -> Episode:
    return Episode(
        goal,
        task,
        turns,
        status,
        outcome.reward,
        outcome.success,
        outcome.group,
        outcome.template,
        outcome.details,
    )


def build_episode(env: TextEnv, turns: list[Turn], status: Status) -> Episode:
    """Return the episode of `turns`, scored by the current outcome of `env`."""
    return _build_scored_episode(env.goal, env.task, turns, status, env.outcome())


class _EnvSession:
    """The environment of one attempt. Every method runs on the attempt's worker; the loop only reads attributes."""

    def __init__(self, parent_env: TextEnv, goal: str) -> None:
        self._parent_env, self._goal = parent_env, goal
        self._is_open = False

    def reset(self) -> None:
        try:
            with wrap_env_errors():
                env = self._env = self._parent_env.spawn()
                self._is_open = True
                self.observation, _ = env.reset(options={"goal": self._goal})
                self.goal, self.task, self.page_kind = env.goal, env.task, env.page_kind
                self._outcome = env.outcome()
        except EnvError as error:
            raise EnvError(f"reset of goal '{self._goal}': {error}") from error.__cause__

    def list_available_actions(self) -> AvailableActions:
        with wrap_env_errors():
            return AvailableActions(self._env.list_admissible_actions(), self._env.list_action_templates())

    def step(self, turn: Turn) -> str:
        """Submit `turn.action` and return its normalized form."""
        with wrap_env_errors():
            action = self._env.normalize_action(turn.action or "")
            self.observation = step_env_raw(self._env, turn)
            self.page_kind = self._env.page_kind
        if not (turn.terminated or turn.truncated):
            self._try_update_outcome()
        return action

    def _try_update_outcome(self) -> None:
        """Keep the last known outcome, which scores the episode if `outcome` raises after an error."""
        with suppress(Exception):
            self._outcome = self._env.outcome()

    def build_episode(self, turns: list[Turn], status: Status) -> Episode:
        with wrap_env_errors():
            return replace(build_episode(self._env, turns, status), final_page=self.observation)

    def build_failed_episode(self, turns: list[Turn], error: EnvError) -> Episode:
        self._try_update_outcome()
        episode = _build_scored_episode(self.goal, self.task, turns, "env_error", self._outcome)
        return replace(episode, success=False, error=str(error))

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            try:
                self._env.close()
            except Exception as error:  # common after a failed step, and the episode is already scored
                logger.warning("close of goal '%s' raised %r", self._goal, error)


@dataclass(frozen=True)
class _EpisodeRunner:
    env: TextEnv
    goal: str
    policy: Policy
    max_steps: int
    memory: str
    restricted: bool
    temperature: float
    seed: int
    record_samples: bool

    def run(self) -> GenerationCoroutine[Rollout]:
        rollout = yield from self._run_attempt()
        if rollout.episode.status == "env_error":
            logger.warning("retrying goal '%s': %s", self.goal, rollout.episode.error)
            self.policy.discard_episode()
            rollout = yield from self._run_attempt()
        return rollout

    def _run_attempt(self) -> GenerationCoroutine[Rollout]:
        session = _EnvSession(self.env, self.goal)
        worker = acquire_worker(self.env.step_may_block, self.env.metadata.get("thread_safe", False))
        turns: list[Turn] = []
        samples: list[TokenSample] = []
        try:
            yield from worker.call(session.reset)
            self.policy.begin_episode(session.task, self.memory)
            try:
                status = yield from self._run_turns(session, worker, turns, samples)
                episode = yield from worker.call(session.build_episode, turns, status)
            except EnvError as error:
                episode = yield from worker.call(session.build_failed_episode, turns, error)
            yield from worker.call(session.close)
        finally:
            worker.release(session.close)
        return Rollout(episode, samples)

    def _run_turns(
        self, session: _EnvSession, worker: Worker, turns: list[Turn], samples: list[TokenSample]
    ) -> GenerationCoroutine[Status]:
        """Append to `turns` and `samples` until the episode ends, and return its status."""
        policy, settings = self.policy, self.policy.settings
        policy_observation: str | None = None
        visited: set[tuple[str, str]] = set()  # (observation, normalized action)
        repeat_count = 0
        for step in range(min(self.max_steps, settings.max_steps or self.max_steps)):
            observation = session.observation
            actions = (yield from worker.call(session.list_available_actions)) if self.restricted else None
            seed = derive_seed(self.seed, self.goal, step)
            coroutine = policy.act(policy_observation or observation, actions, self.temperature, seed)
            turn = yield from (_record_samples(coroutine, samples) if self.record_samples else coroutine)
            turn.page, turn.page_kind = observation, session.page_kind
            turn.policy_observation, policy_observation = policy_observation, None
            turns.append(turn)

            if turn.action is None:
                # With a limited history, the observation would otherwise leave the context.
                suffix = "" if settings.history is None else f"\n{observation}"
                policy_observation = NO_ACTION_FEEDBACK + suffix
            elif policy.is_thought(turn.action):
                turn.event, turn.thought, policy_observation = "think", turn.action, THOUGHT_FEEDBACK
            else:
                action = yield from worker.call(session.step, turn)
                if turn.terminated or turn.truncated:
                    return "done"
                if settings.loop_guard and (observation, action) in visited:
                    repeat_count += 1
                    if repeat_count > settings.loop_guard:
                        return "loop"
                    policy_observation = f"{session.observation}\n{LOOP_FEEDBACK}"
                visited.add((observation, action))
        return "step_limit"


def _record_samples(
    coroutine: GenerationCoroutine[Turn], samples: list[TokenSample]
) -> GenerationCoroutine[Turn]:
    """Forward the requests of `coroutine` with logprobs=True, and append their outputs to `samples`."""
    output: Any = None
    with closing(coroutine):
        while True:
            try:
                request = coroutine.send(output)
            except StopIteration as stop:
                return stop.value
            if isinstance(request, Request):
                output = yield replace(request, logprobs=True)
                prompt, position_offset = request.prompt_token_ids, request.position_offset
                samples.append(TokenSample(prompt, output.token_ids, output.logprobs, position_offset))
            else:
                output = yield request


def run_episode(
    env: TextEnv,
    goal: str,
    policy: Policy,
    max_steps: int,
    *,
    memory: str = "",
    restricted: bool = False,
    temperature: float = 0.0,
    seed: int = 0,
) -> GenerationCoroutine[Episode]:
    """Run `policy` on `goal` in a spawned copy of `env`. The episode always has a reward.

    If `step` raises, the episode restarts once with the same seed; a second error ends it as "env_error".
    An error in `reset` raises EnvError, and one in the back end GenerationError.
    """
    runner = _EpisodeRunner(
        env, goal, policy, max_steps, memory, restricted, temperature, seed, record_samples=False
    )
    return (yield from runner.run()).episode


def run_rollout(
    env: TextEnv,
    goal: str,
    policy: Policy,
    max_steps: int,
    *,
    memory: str = "",
    restricted: bool = False,
    temperature: float = 0.0,
    seed: int = 0,
) -> GenerationCoroutine[Rollout]:
    """Like `run_episode`, but also return the token ids and log-probabilities of every reply."""
    return _EpisodeRunner(
        env, goal, policy, max_steps, memory, restricted, temperature, seed, record_samples=True
    ).run()


def replay_episode(env: TextEnv, episode: Episode) -> Iterator[tuple[Turn, TextEnv]]:
    """Yield each turn of `episode` with an environment in the state before its action."""
    with env.spawn() as env:
        env.reset(options={"goal": episode.goal, "task": episode.task})
        for turn in episode.turns:
            yield turn, env
            if turn.valid is not None:  # None: the action was not submitted, or `step` raised
                env.step(turn.action or "")


def count_env_steps(episodes: list[Episode]) -> int:
    return sum(turn.valid is not None for episode in episodes for turn in episode.turns)
