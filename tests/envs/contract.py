"""Tests that every environment must pass. Subclass `Contract` and provide the fixtures `settings` and `env`."""

import pytest

from pipeline.agents.rollout import run_episode
from pipeline.agents.settings import AgentSettings
from pipeline.envs.checker import check_env
from pipeline.experience.demonstrations import run_expert_episode
from tests.support import create_scripted_context


class Contract:
    expert_goals = 2  # per split

    def crash(self, env, monkeypatch):
        """Make the next `step` of a running episode raise. Override it to kill a simulator process."""
        monkeypatch.setattr(env, "step", lambda action: 1 / 0)

    @pytest.fixture
    def solved(self, env, settings):
        """The expert's episode on the first training goal."""
        with env.spawn() as spawned_env:
            return run_expert_episode(spawned_env, env.goals("train")[0], settings.max_steps)

    def test_check_env_passes(self, env, settings):
        check_env(env, settings, expert_goal_count=self.expert_goals)

    def test_step_error_is_retried_once_and_then_ends_as_env_error(
        self, env, solved, llama_directory, monkeypatch
    ):
        actions = [turn.action for turn in solved.turns]
        with env.spawn() as reference_env:
            reference_env.reset(options={"goal": solved.goal})
            for action in actions[:-1]:
                reference_env.step(action)
            reward_before_error = reference_env.outcome().reward

        def run_with_crashes(crash_count):
            """Crash before the last step of the first `crash_count` attempts."""
            attempts = []  # (env, remaining actions)

            def reply(request):
                attempt_env, remaining_actions = attempts[-1]
                if len(remaining_actions) == 1 and len(attempts) <= crash_count:
                    self.crash(attempt_env, monkeypatch)
                return f"Action: {remaining_actions.pop(0)}\n"

            context = create_scripted_context(env, llama_directory, reply)
            spawn = context.env.spawn

            def spawn_attempt():
                attempts.append((spawn(), list(actions)))
                return attempts[-1][0]

            monkeypatch.setattr(context.env, "spawn", spawn_attempt)
            policy = context.create_policy(AgentSettings(window=16384))
            (episode,) = context.run([run_episode(context.env, solved.goal, policy, len(actions))])
            assert len(attempts) == 2
            return episode

        failed = run_with_crashes(2)
        assert (failed.status, failed.reward, failed.success) == ("env_error", reward_before_error, False)
        assert failed.error

        recovered = run_with_crashes(1)
        assert (recovered.status, recovered.reward, recovered.error) == ("done", solved.reward, None)
