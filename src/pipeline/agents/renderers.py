"""Renderers that encode observations, thoughts and actions as tokens, and the reply parser."""

import re

from pipeline.common.texts import collapse_whitespace
from pipeline.model.tokenization.stream import TokenSpan
lazy from pipeline.model.tokenization.tokenizer import Tokenizer

OBSERVATION_LABEL, THOUGHT_LABEL, ACTION_LABEL = "Page:", "Thought:", "Action:"
ACTION_LINE = re.compile(r"Action:\s*\S[^\n]*\n")
_REPLY_PATTERN = re.compile(r"\s*(?:Thought:)?(.*?)Action:\s*([^\n]+)", re.DOTALL)


def parse_reply(text: str) -> tuple[str | None, str | None]:
    """Return (thought, action), with None for a part that is missing."""
    match = _REPLY_PATTERN.match(text)
    return (match[1].strip() or None, match[2].strip() or None) if match else (None, None)


class PlainTextRenderer:
    """Renders a history as consecutive labelled lines."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.encode = tokenizer.encode
        self.terminator = self.encode("\n")

    def encode_instruction(self, text: str, first: bool = False) -> list[int]:
        """Encode text that takes no reply. With `first`, it starts the sequence."""
        return (self.tokenizer.bos_token_ids if first else []) + self.encode(text + "\n")

    def encode_episode_boundary(self, rules: str) -> list[int]:
        """Return EOS and then `rules`, so that the next episode starts like a training sequence."""
        return [self.tokenizer.hf.eos_token_id, *self.encode_instruction(rules, first=True)]

    def encode_observation(self, text: str) -> list[TokenSpan]:
        # The label takes no loss: a model trained to predict it generates observations in its replies.
        tokens, label_length = self.encode(f"{OBSERVATION_LABEL} {text}"), len(self.encode(OBSERVATION_LABEL))
        return [("frame", tokens[:label_length]), ("page", tokens[label_length:]), ("frame", self.terminator)]

    def encode_line(self, text: str) -> list[int]:
        """Encode the last line of a reply, with its terminator."""
        return self.encode(text + "\n")

    def reply(self, thought: str | None, action: str) -> list[TokenSpan]:
        """Encode a target reply. Method plug-ins call it by this name."""
        thought_tokens = []
        if thought:
            # ACTION_LABEL inside a thought would match the stop pattern during generation.
            text = collapse_whitespace(thought).replace(ACTION_LABEL, "Action -")
            thought_tokens = self.encode(f"{THOUGHT_LABEL} {text}\n")
        return [("thought", thought_tokens), ("action", self.encode_line(f"{ACTION_LABEL} {action}"))]

    def split_generated_reply(self, tokens: list[int]) -> list[TokenSpan]:
        """Return a generated reply's spans. The leading label is separate: it also delimits the observation."""
        labels = map(self.encode, (THOUGHT_LABEL, ACTION_LABEL))
        label = next((label for label in labels if tokens[: len(label)] == label), [])
        terminator = [] if self._is_terminated(tokens) else self.terminator
        return [("label", label), ("action", tokens[len(label) :]), ("frame", terminator)]

    def _is_terminated(self, tokens: list[int]) -> bool:
        return self.tokenizer.decode(tokens[-1:]).endswith("\n")


class ChatRenderer(PlainTextRenderer):
    """Renders an observation as a user message and a reply as an assistant message."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        self.delimiters = tokenizer.chat_delimiters
        self.terminator = self.delimiters.end_of_turn

    def encode_instruction(self, text: str, first: bool = False) -> list[int]:
        prefix = self.delimiters.conversation_prefix if first else self.delimiters.user_prefix
        return prefix + self.encode(text) + self.delimiters.generation_prompt + self.encode_line("Ok.")

    def encode_observation(self, text: str) -> list[TokenSpan]:
        return [
            ("frame", self.delimiters.user_prefix),
            ("page", self.encode(text)),
            ("frame", self.delimiters.generation_prompt),
        ]

    def encode_line(self, text: str) -> list[int]:
        return self.encode(text) + self.terminator

    def _is_terminated(self, tokens: list[int]) -> bool:
        return tokens[-1:] == self.terminator


def flatten_spans(spans: list[TokenSpan]) -> list[int]:
    return [token for _, tokens in spans for token in tokens]
