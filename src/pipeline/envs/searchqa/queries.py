"""Builds search queries from observed text."""

import regex

from pipeline.envs.analyser import extract_terms

WORD_PATTERN = regex.compile(r"\w+(?:[.'\u2019-]\w+)*")
NAME_PATTERN = regex.compile(r"\p{Lu}[\w'\u2019-]*(?: (?:(?:of|the|de) )*\p{Lu}[\w'\u2019-]*)*")
QUESTION_STOP_WORDS = frozenset(
    extract_terms("who whom whose what which when where why how did do does has have had were from")
)


def build_vocabulary(text: str) -> dict[tuple[str, ...], str]:
    """Map the search terms of each word to its first spelling in `text`. Stop words are omitted."""
    words: dict[tuple[str, ...], str] = {}
    for word in WORD_PATTERN.findall(text):
        if not QUESTION_STOP_WORDS.issuperset(terms := tuple(extract_terms(word))):
            words.setdefault(terms, word)
    return words


def extract_keywords(text: str) -> str:
    return " ".join(build_vocabulary(text).values())


def extract_names(text: str) -> list[str]:
    """Return the sequences of capitalized words."""
    return list(filter(None, map(extract_keywords, NAME_PATTERN.findall(text))))
