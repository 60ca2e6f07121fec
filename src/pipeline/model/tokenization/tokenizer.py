"""Text to token ids, and the delimiters that a chat template puts around messages."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from transformers import AutoTokenizer

from pipeline.common.errors import InputError

CONTENT_PLACEHOLDER = "@@@"


@dataclass(frozen=True)
class ChatDelimiters:
    """A conversation is: conversation_prefix, text, generation_prompt, text, end_of_turn, user_prefix, text, ..."""

    conversation_prefix: list[int]
    generation_prompt: list[int]  # ends a user message and starts the assistant's
    end_of_turn: list[int]
    user_prefix: list[int]


class Tokenizer:
    def __init__(self, model_directory: Path) -> None:
        self.model_directory = model_directory
        self.hf = AutoTokenizer.from_pretrained(model_directory)
        probe = self.hf.encode("a")
        self.bos_token_ids: list[int] = probe[:1] if probe[0] == self.hf.bos_token_id else []

    def encode(self, text: str) -> list[int]:
        """Encode `text` without special tokens; one that is spelled out in `text` is encoded as plain text."""
        return self.hf.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)

    def decode(self, tokens: list[int]) -> str:
        return self.hf.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    @cached_property
    def chat_delimiters(self) -> ChatDelimiters:
        """Extracted once, because applying the template to a whole history strips earlier thoughts."""
        if not self.hf.chat_template:
            raise InputError(
                f"{self.model_directory}: the tokenizer has no chat template, which agent.format=chat needs; "
                "set agent.format to flat"
            )
        text = self.hf.apply_chat_template(
            [{"role": role, "content": CONTENT_PLACEHOLDER} for role in ("user", "assistant", "user")],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        prefix, _, separator, generation_prompt = (
            self.hf.encode(part, add_special_tokens=False) for part in text.split(CONTENT_PLACEHOLDER)
        )
        return ChatDelimiters(prefix, generation_prompt, separator[:1], separator[1:])

    @cached_property
    def stop_tokens(self) -> frozenset[int]:
        """The end-of-turn and end-of-text token ids, which differ in some models."""
        token_ids = {self.hf.eos_token_id, self.hf.get_added_vocab().get("<|endoftext|>")}
        if self.hf.chat_template:
            token_ids.update(self.chat_delimiters.end_of_turn)
        return frozenset(token_ids & self.hf.added_tokens_decoder.keys())
