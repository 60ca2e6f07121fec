"""Constrained decoding over the available actions."""

from pipeline.model.generation.requests import Constraint
lazy from pipeline.model.tokenization.tokenizer import Tokenizer


def build_allowed_tokens_fn(
    tokenizer: Tokenizer,
    complete_lines: list[list[int]],
    line_prefixes: list[list[int]],
    thought_prefix: list[int] | None = None,
) -> Constraint:
    """Return a constraint under which each line is in `complete_lines` or starts with one of `line_prefixes`.

    The first line may start with `thought_prefix` instead. Text after a prefix is unconstrained.
    """

    def get_allowed_tokens(generated: list[int]) -> set[int] | None:
        newline_indices = [
            index for index, token in enumerate(generated) if "\n" in tokenizer.decode([token])
        ]
        line = generated[newline_indices[-1] + 1 :] if newline_indices else generated
        prefixes = line_prefixes + ([thought_prefix] if thought_prefix and not newline_indices else [])
        if any(line[: len(prefix)] == prefix for prefix in prefixes):
            return None
        return {
            candidate[len(line)]
            for candidate in complete_lines + prefixes
            if candidate[: len(line)] == line != candidate
        } or None

    return get_allowed_tokens
