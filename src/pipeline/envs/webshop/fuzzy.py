"""The reward's fuzzy match: thefuzz 0.19's `token_set_ratio` on difflib, which later releases changed."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

from rapidfuzz import fuzz

THRESHOLD = 85


@lru_cache(1 << 14)
def _normalize_text(text: str) -> str:
    return re.sub(r"\W", " ", re.sub("[\x80-\xff]", "", text)).lower().strip()


def compute_ratio(actual: str, expected: str) -> int:
    actual_tokens, expected_tokens = (
        set(_normalize_text(actual).split()),
        set(_normalize_text(expected).split()),
    )
    if not actual_tokens or not expected_tokens:
        return 0
    if actual_tokens <= expected_tokens or expected_tokens <= actual_tokens:
        return 100
    shared_tokens = sorted(actual_tokens & expected_tokens)
    shared_text, actual_text, expected_text = (
        " ".join(shared_tokens + sorted(remainder))
        for remainder in ((), actual_tokens - expected_tokens, expected_tokens - actual_tokens)
    )
    pairs = (shared_text, actual_text), (shared_text, expected_text), (actual_text, expected_text)
    return max(round(100 * SequenceMatcher(None, *pair).ratio()) for pair in pairs)


def is_match(actual: str, expected: str) -> bool:
    """Return `compute_ratio(...) > THRESHOLD`. rapidfuzz's faster ratio is an upper bound, so it is tried first."""
    upper_bound = fuzz.token_set_ratio(_normalize_text(actual), _normalize_text(expected))
    return upper_bound > THRESHOLD and compute_ratio(actual, expected) > THRESHOLD
