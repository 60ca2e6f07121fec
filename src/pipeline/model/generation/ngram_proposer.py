"""N-gram speculative decoding: draft tokens are copied from earlier text and verified in one forward pass."""

import numpy as np

MAX_NGRAM_LENGTH = 8
MAX_DRAFT_TOKENS = 12
MAX_HISTORY_TOKENS = 2048


def _list_ngram_lengths(ngram_length: int, token_count: int) -> np.ndarray:
    """Return the match length behind each of `token_count` draft tokens; it grows by one per token."""
    return np.minimum(ngram_length + np.arange(token_count), MAX_NGRAM_LENGTH)


class NgramProposer:
    """Proposes the tokens that followed the latest occurrence of the context's longest matching suffix."""

    def __init__(self) -> None:
        self.history = np.empty(0, np.int64)
        # Indexed by n-gram length. The weak prior gives longer matches a higher acceptance rate.
        self.proposed_counts = np.full(MAX_NGRAM_LENGTH + 1, 6.0)
        self.accepted_counts = (
            self.proposed_counts * np.arange(MAX_NGRAM_LENGTH + 1) / np.arange(2, MAX_NGRAM_LENGTH + 3)
        )

    def record_output(self, prompt: np.ndarray, token_ids: list[int]) -> None:
        history = np.concatenate([self.history, prompt[-MAX_NGRAM_LENGTH:], token_ids])
        self.history = history[-MAX_HISTORY_TOKENS:]

    def propose_tokens(
        self, context: np.ndarray, max_tokens: int, min_acceptance_probability: float
    ) -> tuple[list[int], int]:
        """Return (draft_tokens, ngram_length), keeping tokens with at least `min_acceptance_probability`."""
        tokens = np.concatenate([self.history, context])
        match_ends, ngram_length = np.arange(len(tokens) - 1), 0
        while ngram_length < min(MAX_NGRAM_LENGTH, len(tokens)):
            extends = tokens[match_ends - ngram_length] == tokens[-1 - ngram_length]
            longer_match_ends = match_ends[(match_ends >= ngram_length) & extends]
            if not len(longer_match_ends):
                break
            match_ends, ngram_length = longer_match_ends, ngram_length + 1
        if not ngram_length:
            return [], 0
        candidates = tokens[match_ends[-1] + 1 :][: min(max_tokens, MAX_DRAFT_TOKENS)]
        lengths = _list_ngram_lengths(ngram_length, len(candidates))
        probabilities = np.cumprod(self.accepted_counts[lengths] / self.proposed_counts[lengths])
        return candidates[probabilities >= min_acceptance_probability].tolist(), ngram_length

    def update_acceptance_stats(self, ngram_length: int, accepted_count: int, has_rejection: bool) -> None:
        np.add.at(self.proposed_counts, _list_ngram_lengths(ngram_length, accepted_count + has_rejection), 1)
        np.add.at(self.accepted_counts, _list_ngram_lengths(ngram_length, accepted_count), 1)
