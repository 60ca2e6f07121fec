"""Tokenization and stemming that reproduce Lucene's English analyser."""

from functools import lru_cache
from itertools import chain

import regex
import Stemmer

STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        "a an and are as at be but by for if in into is it no not of on or such that the their then there "
        "these they this to was will with",
    )
)

# The word boundaries of Unicode's UAX #29.
_LETTER = r"\p{WB=ALetter}\p{WB=Hebrew_Letter}"
_DIGIT = r"\p{WB=Numeric}"
_JOINER = r"\p{WB=ExtendNumLet}"
_MARK = r"\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}"
_MIDDLE = r"\p{WB=MidNumLet}'"
# Pictographs are tokens, so they add to document length. Lucene's Unicode 11 has more, such as stars.
_PICTOGRAPH = (
    r"\p{Extended_Pictographic}\u2388\u2600-\u2605\u2607-\u2612\u2614-\u2685\u2690-\u2705\u2708-\u2712"
    r"\u2765-\u2767\U0001f000-\U0001f0ff\U0001f300-\U0001f3fa\U0001f400-\U0001f53d\U0001f546-\U0001f64f"
    r"\U0001f680-\U0001f6ff"
)
_TOKEN = regex.compile(
    rf"""
    [{_JOINER}]* [{_LETTER}{_DIGIT}]
        (?: [{_LETTER}{_DIGIT}{_JOINER}{_MARK}]+
          | (?<=[{_LETTER}][{_MARK}]*) [\p{{WB=MidLetter}}{_MIDDLE}] (?=[{_LETTER}])
          | (?<=[{_DIGIT}][{_MARK}]*) [\p{{WB=MidNum}}{_MIDDLE}] (?=[{_DIGIT}]) )*
    | [\p{{WB=Katakana}}]+ | \p{{Line_Break=SA}}+ | [\p{{Han}}\p{{Hiragana}}]
    | [{_PICTOGRAPH}] (?: \u200d[{_PICTOGRAPH}] | [{_MARK}] )*
    | \p{{WB=Regional_Indicator}}{{2}}
    """,
    regex.VERBOSE,
)
_POSSESSIVE = regex.compile("['\u2019\uff07]s$")
_SYLLABLE = r"(?:[aeiou]|(?<=[^aeiou])y)(?:[^aeiouy]|(?<=[aeiou])y).*"
_LOGY = regex.compile(rf"{_SYLLABLE}log(?:y|i|ies)$")
_BLY = regex.compile(rf"{_SYLLABLE}bli$")
_RARE_DOUBLE = regex.compile(r"[aeiouy].*([chjkqvwx0-9])\1(?:ed|ing)s?$")
_apply_porter_stemmer = Stemmer.Stemmer("porter", 0).stemWord


def stem_word(word: str) -> str:
    """Apply Snowball's Porter stemmer, corrected where Porter's reference code, which Lucene uses, differs."""
    if len(word) <= 2:
        return word
    stem = _apply_porter_stemmer(word)
    if _LOGY.search(word) or _RARE_DOUBLE.search(word):
        return stem[:-1]
    return _apply_porter_stemmer(stem[:-1] + "e") if _BLY.search(stem) else stem


@lru_cache(1 << 17)
def _extract_chunk_terms(chunk: str) -> tuple[str, ...]:
    return tuple(extract_terms_uncached(chunk))


def extract_terms_uncached(text: str) -> list[str]:
    words = (_POSSESSIVE.sub("", token) for token in _TOKEN.findall(text.lower()))
    return [stem_word(word) for word in words if word not in STOP_WORDS]


def extract_terms(text: str) -> list[str]:
    """Equivalent to `extract_terms_uncached`. No token contains a space, so chunks are cached separately."""
    return list(chain.from_iterable(map(_extract_chunk_terms, text.split(" "))))
