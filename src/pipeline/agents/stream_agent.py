"""The policy of every trained method and of the chat prompts. Its history is one token stream."""

from collections.abc import Callable, Iterable, Iterator

from pipeline.agents.base import AvailableActions, EnvPrompt, TokenPolicy
from pipeline.agents.constraints import build_allowed_tokens_fn
from pipeline.agents.renderers import (
    ACTION_LABEL,
    ACTION_LINE,
    THOUGHT_LABEL,
    ChatRenderer,
    PlainTextRenderer,
    flatten_spans,
    parse_reply,
)
from pipeline.agents.settings import AgentSettings
from pipeline.common.errors import InputError
from pipeline.model.generation.requests import CompletionOutput, GenerationCoroutine, Request
from pipeline.model.tokenization.stream import Example, TokenSpan, TokenStream
from pipeline.records import Episode, Turn
lazy from pipeline.model.tokenization.tokenizer import Tokenizer

ACTION_INSTRUCTION = f"Answer each page with one line: '{ACTION_LABEL}' and your action."
THOUGHT_INSTRUCTION = (
    f"Answer each page with two lines: '{THOUGHT_LABEL}' and one sentence that checks the page against every "
    f"requirement of the task, then '{ACTION_LABEL}' and your action."
)


class StreamAgent(TokenPolicy):
    def __init__(self, settings: AgentSettings, tokenizer: Tokenizer, env_prompt: EnvPrompt) -> None:
        super().__init__(settings, tokenizer, env_prompt)
        self.format = (ChatRenderer if settings.format == "chat" else PlainTextRenderer)(tokenizer)
        self.stream = TokenStream(
            [],
            window=settings.window,
            reserve=settings.max_reply_tokens,
            history=settings.history,
            overlap=settings.overlap,
            clock=settings.clock,
        )
        self.dropped_page_tokens = 0  # truncated from the latest observation
        self._header = self._encode_header()

    def _encode_header(self) -> list[int]:
        if self.custom_prompt or not self.settings.example:
            return self.format.encode_instruction(self.custom_prompt or self.env_prompt.rules, first=True)
        instruction = THOUGHT_INSTRUCTION if self.settings.thinks else ACTION_INSTRUCTION
        header = self.format.encode_instruction(f"{self.env_prompt.rules} {instruction}", first=True)
        for turn in self.env_prompt.example.turns:
            thought = turn.thought if self.settings.thinks else None
            header += flatten_spans(
                self.format.encode_observation(turn.page) + self.format.reply(thought, turn.action or "")
            )
        return header

    def begin_episode(self, task: str, memory: str = "") -> None:
        self.task = task
        self._stream_snapshot = self.stream.state_dict()
        self.stream.header = self._header + (self.format.encode_instruction(memory) if memory else [])
        self._reminder = self.format.encode_instruction(f"Task: {task}")
        self._boundary = (
            self.format.encode_episode_boundary(self.env_prompt.rules) if self.stream.has_context else []
        )

    def discard_episode(self) -> None:
        self.stream.load_state_dict(self._stream_snapshot)

    def _encode_observation(self, observation: str) -> tuple[list[TokenSpan], list[int]]:
        """Return (spans, task reminder), with the observation truncated to fit the window."""
        reminder = [] if self.task in observation else self._reminder
        spans: list[TokenSpan] = [("boundary", self._boundary), *self.format.encode_observation(observation)]
        self._boundary = []
        delimiter_length = sum(len(tokens) for role, tokens in spans if role != "page")
        limit = self.stream.count_free_tokens(reminder) - delimiter_length
        if limit < 1:
            window, reply_length = self.settings.window, self.settings.max_reply_tokens
            raise InputError(
                f"agent.window={window} is too small: the prompt ({window - limit - reply_length} tokens) "
                f"plus agent.max_reply_tokens={reply_length} needs agent.window >= {window - limit + 1}"
            )
        self.dropped_page_tokens = sum(len(tokens[limit:]) for role, tokens in spans if role == "page")
        return [(role, tokens[:limit] if role == "page" else tokens) for role, tokens in spans], reminder

    def observe(self, observation: str) -> Example:
        """Append an observation to the stream and return the prompt for its reply."""
        self.stream.observe(*self._encode_observation(observation))
        self.prompt = self.stream.build_prompt()
        return self.prompt

    def completion(self, spans: list[TokenSpan]) -> Example:
        """Return an example of the current prompt with `spans` as its target. Plug-ins call it by this name."""
        return Example.completion(self.prompt.tokens, flatten_spans(spans), self.prompt.position_offset)

    def append_reply(self, thought: str | None, action: str) -> None:
        """Append a given reply to the stream, without `thought` if remembers_thoughts=False."""
        self.stream.append(self.format.reply(thought if self.settings.remembers_thoughts else None, action))

    def walk(
        self, episode: Episode, thoughts: Iterable[str | None] | None = None
    ) -> Iterator[tuple[int, Turn]]:
        """Append `episode` to the stream with `thoughts`, yielding (step, turn) before each reply."""
        self.begin_episode(episode.task)
        if thoughts is None:
            thoughts = [None] * len(episode.turns)
        for step, (turn, thought) in enumerate(zip(episode.turns, thoughts, strict=True)):
            self.observe(turn.prompt_text)
            yield step, turn
            self.append_reply(thought, turn.action or "")

    def encode_episode(self, episode: Episode) -> TokenStream:
        """Append `episode`, with its recorded thoughts if thinks=True, and return the stream."""
        list(self.walk(episode, (turn.thought for turn in episode.turns) if self.settings.thinks else None))
        return self.stream

    def render_example_prompt(self) -> str:
        """Return the context of a new agent with these settings at the end of the one-shot example."""
        agent = StreamAgent(self.settings, self.tokenizer, self.env_prompt)
        return self.tokenizer.hf.decode(agent.encode_episode(self.env_prompt.example).build_prompt().tokens)

    def build_request(
        self,
        temperature: float,
        seed: int,
        reply_prefix: list[int] | None = None,
        available_actions: AvailableActions | None = None,
    ) -> Request:
        """Build the request for a reply to the current observation that starts with `reply_prefix`."""
        reply_prefix = reply_prefix or []
        constraint = None
        if available_actions:
            actions, templates = available_actions.admissible_actions, available_actions.action_templates
            constraint = build_allowed_tokens_fn(
                self.tokenizer,
                [flatten_spans(self.format.reply(None, action)) for action in actions],
                [self.tokenizer.encode(f"{ACTION_LABEL} {template.start}") for template in templates],
                None if reply_prefix else self.tokenizer.encode(THOUGHT_LABEL),
            )
        return Request(
            self.prompt.tokens + reply_prefix,
            max(1, self.settings.max_reply_tokens - len(reply_prefix)),
            ACTION_LINE,
            temperature,
            seed,
            self.prompt.position_offset,
            shared_prefix_length=len(self.stream.header),
            constraint=constraint,
        )

    def generate_reply(
        self, available_actions: AvailableActions | None, temperature: float, seed: int
    ) -> GenerationCoroutine[CompletionOutput]:
        """Generate the reply to the current observation. A subclass overrides it to change decoding."""
        return (yield self.build_request(temperature, seed, None, available_actions))

    def act(
        self, observation: str, available_actions: AvailableActions | None, temperature: float, seed: int
    ) -> GenerationCoroutine[Turn]:
        prompt = self.observe(observation)
        output = yield from self.generate_reply(available_actions, temperature, seed)
        thought, action = parse_reply(output.text) if output.is_complete else (None, None)
        if thought and action and not self.settings.remembers_thoughts:
            self.append_reply(None, action)
        else:
            self.stream.append(self.format.split_generated_reply(output.token_ids))
        return Turn(
            observation,
            action,
            thought,
            output.text,
            prompt_tokens=len(prompt.tokens),
            generated_tokens=len(output.token_ids),
            dropped_page_tokens=self.dropped_page_tokens,
        )


def count_truncated_observations(
    agent_factory: Callable[[], StreamAgent], episodes: Iterable[Episode]
) -> int:
    """Return the number of turns in `episodes` whose observation does not fit the agent's window."""
    agent, count = agent_factory(), 0
    for episode in episodes:
        # Truncation does not depend on earlier turns, so the stream stays empty and no prompt is built.
        agent.begin_episode(episode.task)
        for turn in episode.turns:
            agent._encode_observation(turn.prompt_text)
            count += agent.dropped_page_tokens > 0
    return count
