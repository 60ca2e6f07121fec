"""The base of methods that run a policy of the environment instead of a model."""

from abc import abstractmethod

from pipeline.envs.base import TextEnv
from pipeline.methods.base import Method
from pipeline.records import Episode


class Scripted(Method):
    family = "scripted"
    uses_model = False

    @abstractmethod
    def run_script(self, env: TextEnv, goal: str, max_steps: int) -> Episode:
        """Reset `env` to `goal` and run one episode."""
