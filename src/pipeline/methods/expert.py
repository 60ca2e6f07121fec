"""The environment's expert as a method. It knows the target, so its score is an upper bound."""

from pipeline.envs.base import TextEnv
from pipeline.envs.capabilities import Capability
from pipeline.experience.demonstrations import run_expert_episode
from pipeline.methods.scripted import Scripted
from pipeline.records import Episode


class Expert(Scripted):
    def list_required_capabilities(self) -> set[Capability]:
        return {"expert"}

    def run_script(self, env: TextEnv, goal: str, max_steps: int) -> Episode:
        return run_expert_episode(env, goal, max_steps)


METHOD = Expert
