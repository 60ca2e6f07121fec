"""`experience-tuning play`: one interactive episode in the terminal."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.envs.base import TextEnv
from pipeline.envs.kinds import load_hooks


@dataclass(frozen=True)
class PlayHooks:
    """The names that an environment's `hooks/play.py` exports."""

    add_options: Callable[[argparse.ArgumentParser], None]
    open_env: Callable[[argparse.Namespace], TextEnv]


def run_interactive_episode(env: TextEnv, goal: str | None) -> None:
    observation, _ = env.reset(options={"goal": goal})
    print(f"Goal {env.goal}. {env.rules}\nAn empty line lists the actions. Ctrl-D exits.\n\n{observation}")
    done = False
    while not done:
        if action := input("\n> ").strip():
            observation, _, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
            print(observation)
        else:
            templates = [f"{prefix}...{suffix}" for prefix, suffix in env.list_action_templates()]
            print(*templates, *env.list_admissible_actions(), sep="\n")
    outcome = env.outcome()
    print(f"\nReward {outcome.reward:.2f}; the maximum for this goal is {outcome.best_reward:.2f}.")


def run_play(arguments: list[str]) -> None:
    hooks_by_kind = load_hooks("play", PlayHooks)
    # `--env` is parsed first, because it decides which other options exist.
    env_parser = argparse.ArgumentParser("experience-tuning play", add_help=False, allow_abbrev=False)
    env_parser.add_argument(
        "--env", choices=hooks_by_kind, default=next(iter(hooks_by_kind)), help="(default: %(default)s)"
    )
    hooks = hooks_by_kind[env_parser.parse_known_args(arguments)[0].env]
    parser = argparse.ArgumentParser(env_parser.prog, description="Play an episode.", parents=[env_parser])
    parser.add_argument("--goal", help="A goal's id (default: a random goal)")
    hooks.add_options(parser)
    options = parser.parse_args(arguments)
    with hooks.open_env(options) as env:
        try:
            run_interactive_episode(env, options.goal)
        except EOFError, KeyboardInterrupt:
            print("\nExited before the episode ended.")
