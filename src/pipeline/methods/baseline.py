"""The environment's rule-based policy, which reads only the observations."""

from pydantic import Field

from pipeline.envs.base import TextEnv
from pipeline.envs.capabilities import Capability, MissingCapabilityError, SupportsBaseline
from pipeline.experience.demonstrations import run_scripted_episode
from pipeline.methods.scripted import Scripted
from pipeline.records import Episode


class Baseline(Scripted):
    informed: bool = Field(False, description="Add the expert's heuristics that need no privileged input")

    def list_required_capabilities(self) -> set[Capability]:
        return {"baseline"}

    def run_script(self, env: TextEnv, goal: str, max_steps: int) -> Episode:
        if not isinstance(env, SupportsBaseline):
            raise MissingCapabilityError(env, "generate_baseline_actions", "baseline")
        return run_scripted_episode(
            env,
            goal,
            lambda: ((None, action) for action in env.generate_baseline_actions(self.informed)),
            max_steps,
        )


METHOD = Baseline
