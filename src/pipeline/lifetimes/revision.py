"""Local search over the action sequence of a finished episode, maximizing the environment's reward.

No model runs. Candidate actions are the admissible ones, and each action template filled with the task.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from pipeline.agents.rollout import EnvError, step_env, wrap_env_errors
from pipeline.common.texts import collapse_whitespace
from pipeline.envs.base import TextEnv
from pipeline.envs.capabilities import SupportsTaskSubject
from pipeline.experience.demonstrations import Reply, execute_actions
from pipeline.records import Episode, Turn

type Plan = list[Reply]


def _split_words(text: str) -> list[str]:
    return re.findall(r"\w+(?:[-.]\w+)*", text.lower())


def _compute_sort_key(task: str, reward: float, plan: Plan) -> tuple[float, int, int, list[int]]:
    """Prefer higher reward, then fewer actions, then fewer words outside `task`, then the task's word order."""
    task_positions = {word: position for position, word in enumerate(_split_words(task))}
    action_words = [set(_split_words(action)) for _, action in plan]
    extra_word_count = sum(len(words - task_positions.keys()) for words in action_words)
    order_key = [-max((task_positions.get(word, 0) for word in words), default=0) for words in action_words]
    return reward, -len(plan), -extra_word_count, order_key


def _extract_plan(turns: list[Turn]) -> Plan:
    """Collapse consecutive repeats. Invalid actions stay, since an earlier edit may make them valid."""
    return [reply for reply, _ in groupby((turn.thought, turn.action) for turn in turns if turn.action)]


def _fill_action_templates(env: TextEnv) -> list[str]:
    if not (templates := env.list_action_templates()):
        return []
    text = collapse_whitespace(env.get_task_subject() if isinstance(env, SupportsTaskSubject) else env.task)
    return [f"{prefix}{text}{suffix}" for prefix, suffix in templates]


def _generate_edits(env: TextEnv, plan: Plan) -> Iterator[Plan]:
    """Delete the first action, swap it with the second, replace it, or insert another before it."""
    yield plan[1:]
    yield [*plan[1:2], *plan[:1], *plan[2:]]
    for action in env.list_admissible_actions() + _fill_action_templates(env):
        yield [(None, action), *plan[1:]]
        yield [(None, action), *plan]


@dataclass
class Revision:
    initial_env: TextEnv  # reset to the episode's goal; only its branches are stepped
    initial_page: str
    max_steps: int
    step_budget: int  # no further candidate is evaluated once step_count reaches it
    max_rank: int | None = None  # a candidate that opens a result of a larger rank has reward 0
    step_count: int = 0

    def _step_env(self, env: TextEnv, action: str) -> tuple[Turn, bool]:
        """Return (turn, done). If `step` raises, the episode is done and `turn.valid` is None."""
        self.step_count += 1
        turn = Turn("", action)
        try:
            with wrap_env_errors():
                return turn, step_env(env, turn)[1]
        except EnvError:
            return turn, True

    def _evaluate_plan(self, env: TextEnv, plan: Plan, remaining_steps: int) -> tuple[float, Plan]:
        """Return the reward of `plan` from the state of `env`, and its valid actions."""
        valid_replies: Plan = []
        with env.branch() as clone:
            for thought, action in plan[:remaining_steps]:
                turn, done = self._step_env(clone, action)
                if turn.valid is None or (self.max_rank and (turn.rank or 1) > self.max_rank):
                    return 0.0, []
                if turn.valid:
                    valid_replies.append((thought, action))
                if done:
                    break
            return clone.outcome().reward, valid_replies

    def _apply_best_edits(self, start_env: TextEnv, plan: Plan, remaining_steps: int) -> Plan:
        """Execute `plan` once, applying the best edit at each state."""
        compute_key = partial(_compute_sort_key, start_env.task)
        best_key = compute_key(self._evaluate_plan(start_env, plan, remaining_steps)[0], plan)
        with start_env.branch() as env:
            for step in range(remaining_steps):
                for edit in _generate_edits(env, plan[step:]):
                    if self.step_count >= self.step_budget:
                        return plan
                    reward, suffix = self._evaluate_plan(env, edit, remaining_steps - step)
                    if reward > 0 and (key := compute_key(reward, plan[:step] + suffix)) > best_key:
                        best_key, plan = key, plan[:step] + suffix
                if step == len(plan) or self._step_env(env, plan[step][1])[1]:
                    break
        return plan

    def _optimize_plan(self, env: TextEnv, plan: Plan, remaining_steps: int) -> tuple[float, Plan]:
        while (edited_plan := self._apply_best_edits(env, plan, remaining_steps)) != plan:
            plan = edited_plan
        return self._evaluate_plan(env, plan, remaining_steps)

    def revise_episode(self, episode: Episode) -> Episode:
        """Return the best episode found. It has no turns if no candidate earns a reward."""
        original_plan = _extract_plan(episode.turns)
        # Templated first actions win ties, because one consistent first action is easier to learn.
        initial_plans: list[Plan] = [
            [(None, action), *original_plan[1:]] for action in _fill_action_templates(self.initial_env)
        ]
        best_reward = 0.0
        best_plan: Plan = []
        for initial_plan in [*initial_plans, original_plan]:
            if best_reward >= 1:
                break
            reward, plan = self._optimize_plan(self.initial_env, initial_plan, self.max_steps)
            if reward > best_reward:
                best_reward, best_plan = reward, plan
        self.step_count += len(best_plan)
        with self.initial_env.branch() as env:
            return execute_actions(env, self.initial_page, best_plan, self.max_steps)

    def find_corrections(self, episode: Episode, revised: Episode) -> list[Reply | None]:
        """For each turn after `episode` diverges from `revised`, return the best reply if one earns a reward."""
        corrections: list[Reply | None] = []
        final_replies, has_diverged = _extract_plan(revised.turns[-1:]), False
        with self.initial_env.branch() as env:
            for step, turn in enumerate(episode.turns):
                correction = None
                if has_diverged and self.step_count < self.step_budget:
                    initial_plan = _extract_plan(episode.turns[step:]) + final_replies
                    reward, plan = self._optimize_plan(env, initial_plan, self.max_steps - step)
                    correction = plan[0] if reward > 0 and plan else None
                corrections.append(correction)
                has_diverged |= step >= len(revised.turns) or turn.action != revised.turns[step].action
                if turn.valid is not None:  # None: the action was not submitted, or `step` raised
                    self.step_count += 1
                    env.step(turn.action or "")
        return corrections
