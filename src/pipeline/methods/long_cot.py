"""A test-time control: the end of a thought is suppressed, so that the model reasons for longer."""

from dataclasses import replace

from pydantic import Field

from pipeline.agents.base import AvailableActions
from pipeline.agents.context import RolloutContext
from pipeline.agents.renderers import THOUGHT_LABEL
from pipeline.agents.rollout import run_episode
from pipeline.agents.stream_agent import StreamAgent
from pipeline.methods.base import Method
from pipeline.model.generation.requests import END_OF_LINE, CompletionOutput, GenerationCoroutine
from pipeline.records import Episode


class BudgetForcingAgent(StreamAgent):
    """Replaces the end of a thought with " Wait," until the thought has `thought_tokens` tokens."""

    thought_tokens: int

    def generate_reply(
        self, available_actions: AvailableActions | None, temperature: float, seed: int
    ) -> GenerationCoroutine[CompletionOutput]:
        encode, decode = self.tokenizer.encode, self.tokenizer.decode
        thought_ids = encode(THOUGHT_LABEL)
        while (remaining_tokens := self.thought_tokens - len(thought_ids)) > 0:
            request = self.build_request(temperature, seed, thought_ids)
            output = yield replace(request, stop=END_OF_LINE, max_tokens=remaining_tokens)
            if output.is_complete:
                thought_ids += encode(output.text.partition("\n")[0] + " Wait,")
            else:
                thought_ids += output.token_ids
        thought_ids += encode("\n")
        output = yield self.build_request(temperature, seed, thought_ids, available_actions)
        return CompletionOutput(
            thought_ids + output.token_ids, decode(thought_ids) + output.text, output.finish_reason
        )


class LongCot(Method):
    family = "early_experience"
    agent_defaults = {"example": True, "thinks": True, "remembers_thoughts": False}

    thought_tokens: int = Field(48, ge=1, description="The forced length of every thought")

    def check_runnable(self) -> None:
        super().check_runnable()
        if self.thought_tokens >= self.agent.max_reply_tokens:
            raise ValueError(
                f"thought_tokens={self.thought_tokens} must be below "
                f"agent.max_reply_tokens={self.agent.max_reply_tokens}, which also covers the action"
            )

    def episode(self, context: RolloutContext, goal: str) -> GenerationCoroutine[Episode]:
        agent = BudgetForcingAgent(self.agent, context.tokenizer, context.env_prompt)
        agent.thought_tokens = self.thought_tokens
        return run_episode(context.env, goal, agent, context.max_steps, restricted=self.restricted)


METHOD = LongCot
