"""Stores passages on disk and searches them."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from pipeline.envs.analyser import extract_terms
from pipeline.envs.ranking import BM25Index, select_top_k, write_bm25_index
from pipeline.envs.storage import RowStore, write_rows

PASSAGES_FILE = "passages/passages.msgpack"


class Passage(NamedTuple):
    title: str
    text: str

    def __str__(self) -> str:
        return f"{self.title}: {self.text}" if self.title else self.text


def write_corpus(output_directory: Path, passages: Iterable[Passage]) -> int:
    """Write the passages and their index, and return the passage count."""
    write_rows(output_directory / PASSAGES_FILE, passages)
    store = RowStore(output_directory / PASSAGES_FILE, Passage)
    write_bm25_index(output_directory / "index", map(str, store))
    return len(store)


def extract_snippet(passage: Passage, query: str, max_words: int | None) -> Passage:
    """Return the window of `max_words` words centered on the most query terms, ignoring terms in the title."""
    words = passage.text.split()
    if max_words is None or len(words) <= max_words:
        return passage
    query_terms = set(extract_terms(query)) - set(extract_terms(passage.title))
    terms_by_index = {
        index: terms
        for index, word in enumerate(words)
        if (terms := query_terms.intersection(extract_terms(word)))
    }

    def list_match_indices(start: int) -> list[int]:
        return [index for index in terms_by_index if start <= index < start + max_words]

    def count_covered_terms(start: int) -> int:
        return len(set(chain.from_iterable(terms_by_index[index] for index in list_match_indices(start))))

    indices = list_match_indices(max(terms_by_index, key=count_covered_terms, default=0)) or [0]
    start = min(max((indices[0] + indices[-1] + 1 - max_words) // 2, 0), len(words) - max_words)
    end = start + max_words
    return Passage(
        passage.title, " ".join(["..."] * (start > 0) + words[start:end] + ["..."] * (end < len(words)))
    )


class Corpus:
    def __init__(self, directory: Path, hits: int, passage_words: int | None) -> None:
        self._passages, self._index = (
            RowStore(directory / PASSAGES_FILE, Passage),
            BM25Index(directory / "index"),
        )
        self._hits, self._passage_words = hits, passage_words

    def search(self, query: str) -> list[Passage]:
        rows = select_top_k(self._index.compute_scores(query), self._hits).tolist()
        return [extract_snippet(self._passages.read(row), query, self._passage_words) for row in rows]
