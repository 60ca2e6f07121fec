"""The ReAct paper's protocol: a one-shot example, then the transcript's tail, up to `max_characters`."""

from pipeline.agents.base import AvailableActions, TokenPolicy
from pipeline.agents.constraints import build_allowed_tokens_fn
from pipeline.common.errors import InputError
from pipeline.model.generation.requests import END_OF_LINE, GenerationCoroutine, Request
from pipeline.records import Turn

THOUGHT_FEEDBACK = "OK."
ACTION_CUE = "\n\nAction:"


def _append_observation(transcript: str, observation: str) -> str:
    prefix = f"{transcript}Observation: " if transcript else ""
    return f"{prefix}{observation}{ACTION_CUE}"


class ReactAgent(TokenPolicy):
    def _render_example(self) -> str:
        transcript = ""
        for turn in self.env_prompt.example.turns:
            transcript = _append_observation(transcript, turn.page)
            if self.settings.thinks and turn.thought:
                transcript = _append_observation(f"{transcript} think[{turn.thought}]\n", THOUGHT_FEEDBACK)
            transcript += f" {turn.action}\n"
        return f"{self.env_prompt.rules}\n\n{transcript.rstrip()}"

    def begin_episode(self, task: str, memory: str = "") -> None:
        header = "".join(
            f"{section}\n\n" for section in (self.custom_prompt or self._render_example(), memory) if section
        )
        self._transcript = ""
        self._transcript_limit = self.settings.max_characters - len(header)
        self._header_tokens = self.tokenizer.bos_token_ids + self.tokenizer.encode(header)
        if self._transcript_limit < 1:
            raise InputError(
                f"agent.max_characters={self.settings.max_characters} is too small: the prompt "
                f"({len(header)} characters) needs agent.max_characters >= {len(header) + 1}"
            )

    def is_thought(self, action: str) -> bool:
        return action.startswith("think")

    def _count_dropped_tokens(self, observation: str) -> int:
        """Return the token count of the prefix of `observation` that exceeds the character limit."""
        excess = len(observation) + len(ACTION_CUE) - self._transcript_limit
        return len(self.tokenizer.encode(observation[:excess])) if excess > 0 else 0

    def act(
        self, observation: str, available_actions: AvailableActions | None, temperature: float, seed: int
    ) -> GenerationCoroutine[Turn]:
        encode = self.tokenizer.encode
        self._transcript = _append_observation(self._transcript, observation)
        prompt = self._header_tokens + encode(self._transcript[-self._transcript_limit :])
        constraint = None
        if available_actions:
            prefixes = [template.start for template in available_actions.action_templates]
            prefixes += ["think["] if self.settings.thinks else []
            constraint = build_allowed_tokens_fn(
                self.tokenizer,
                [encode(f" {action}\n") for action in available_actions.admissible_actions],
                [encode(f" {prefix}") for prefix in prefixes],
            )
        output = yield Request(
            prompt,
            self.settings.max_reply_tokens,
            END_OF_LINE,
            temperature,
            seed,
            shared_prefix_length=len(self._header_tokens),
            constraint=constraint,
        )
        action = output.first_line
        self._transcript += f" {action}\n"
        return Turn(
            observation,
            action or None,
            reply=output.text,
            prompt_tokens=len(prompt),
            generated_tokens=len(output.token_ids),
            dropped_page_tokens=self._count_dropped_tokens(observation),
        )
