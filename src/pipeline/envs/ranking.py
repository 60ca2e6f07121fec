"""BM25 as Lucene 8 scores it, in a memory-mapped bm25s index."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import bm25s
import numpy as np
import scipy.sparse

from pipeline.envs.analyser import extract_terms
from pipeline.envs.storage import HashIndex, hash_text

K1, B = 0.9, 0.4
TOP_K_SAMPLE_SIZE = 16_384  # scores sampled to find a lower bound for the top k
POSTINGS_BLOCK_SIZE = 1 << 22  # bounds the size of temporary arrays


def quantize_length(length: int) -> int:
    """Return a document length as Lucene stores it in one byte: `length - 24` keeps 4 significant bits."""
    excess = max(length - 24, 0)
    return length - excess % (1 << max(excess.bit_length() - 4, 0))


def _compute_bm25_weights(counts: scipy.sparse.csr_array, lengths: list[int]) -> scipy.sparse.csc_array:
    """Use quantized lengths. bm25s would use exact ones, which reorder half of all result pages."""
    weights = counts.tocsc()
    document_frequency = np.diff(weights.indptr)
    idf = np.log1p((len(lengths) - document_frequency + 0.5) / (document_frequency + 0.5)).astype(np.float32)
    norms = (
        K1 * (1 - B + B * np.array([quantize_length(length) for length in lengths]) / np.mean(lengths))
    ).astype(np.float32)
    for start in range(0, weights.nnz, POSTINGS_BLOCK_SIZE):
        tf = weights.data[start : start + POSTINGS_BLOCK_SIZE]
        tf /= tf + norms[weights.indices[start : start + POSTINGS_BLOCK_SIZE]]
    weights.data *= np.repeat(idf, document_frequency)
    return weights


def write_bm25_index(output_directory: Path, documents: Iterable[str]) -> None:
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    columns, counts, row_offsets = array("i"), array("f"), array("i", [0])
    lengths = []
    for document in documents:
        terms = extract_terms(document)
        term_counts = Counter(terms)
        columns.extend(map(vocabulary.__getitem__, term_counts))
        counts.extend(term_counts.values())
        row_offsets.append(len(columns))
        lengths.append(len(terms))
    shape = len(lengths), len(vocabulary)
    csr_arrays = np.asarray(counts), np.asarray(columns), np.asarray(row_offsets)
    weights = _compute_bm25_weights(scipy.sparse.csr_array(csr_arrays, shape), lengths)

    engine = bm25s.BM25(k1=K1, b=B, method="lucene")
    engine.scores = {"num_docs": shape[0]} | {
        array_name: getattr(weights, array_name) for array_name in ("data", "indices", "indptr")
    }
    engine.vocab_dict, engine.nonoccurrence_array = {}, None  # a HashIndex replaces the JSON vocabulary
    engine.save(output_directory, show_progress=False)
    HashIndex.write(
        output_directory / "terms", [hash_text(term) for term in vocabulary], list(vocabulary.values())
    )


def select_top_k(scores: np.ndarray, k: int, tie_ranks: np.ndarray | None = None) -> np.ndarray:
    """Return the rows of the `k` highest positive scores, with ties ordered by `tie_ranks`.

    The kth highest score of a sample is a lower bound for that of all rows, which avoids a full sort.
    """
    sample = scores[:: max(len(scores) // TOP_K_SAMPLE_SIZE, 1)]
    lower_bound = np.partition(sample, -k)[-k] if len(sample) >= k else 0
    rows = (scores >= lower_bound if lower_bound else scores > 0).nonzero()[0]
    return rows[np.lexsort((rows if tie_ranks is None else tie_ranks[rows], -scores[rows]))[:k]]


class BM25Index:
    def __init__(self, directory: Path) -> None:
        self._engine = bm25s.BM25.load(directory, mmap=True, load_vocab=False, show_progress=False)
        for array_name in ("data", "indices", "indptr"):
            self._engine.scores[array_name] = np.asarray(self._engine.scores[array_name])  # see load_memmap
        self._terms = HashIndex(directory / "terms")

    def compute_scores(self, query: str) -> np.ndarray:
        """Return the BM25 score of every document."""
        return self._engine.get_scores_from_ids(self._terms.find_first_values(extract_terms(query)))
