import math
import random
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.envs import ranking
from pipeline.envs.analyser import extract_terms, extract_terms_uncached, stem_word
from pipeline.envs.webshop import search
from pipeline.envs.webshop.product import Product
from tests.webshop.catalogues import run_actions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Men's running-shoes", "men run shoe"),
        ("3.5mm, 1,000 u.s.a. 5x7 a_b", "3.5mm 1,000 u.s.a 5x7 a_b"),
        ("size:large size: 7.", "size:larg size 7"),
        ("o'clock café ★new® 日本", "o'clock café ★ new ® 日 本"),
        ("technology possibly trekking us", "technolog possibl trek us"),
    ],
)
def test_analyser(text, expected):
    assert extract_terms(text) == expected.split()


@pytest.mark.slow
def test_stems_match_porter_reference_implementation(real_data_directory):
    porter = pytest.importorskip("nltk.stem.porter").PorterStemmer("MARTIN_EXTENSIONS")
    words = set(
        re.findall(r"[a-z0-9]+", (real_data_directory / "items_shuffle_1000.json").read_text().lower())
    )
    assert [word for word in words if stem_word(word) != porter.stem(word)] == []


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("aS1 .,:'_-\n\u202f\u0301\u200d★Σ"))
def test_cached_analysis_equals_uncached(text):
    assert extract_terms(text) == extract_terms_uncached(text)


def test_length_quantization_matches_lucene():
    assert [ranking.quantize_length(number) for number in (0, 24, 39, 40, 41, 42, 100, 1000)] == [
        0,
        24,
        39,
        40,
        40,
        42,
        96,
        984,
    ]


def test_ranking_matches_reference_bm25(tmp_path, monkeypatch):
    rng, words = random.Random(0), [f"w{number}" for number in range(40)]
    texts = [rng.choices(words, range(1, 41), k=rng.randint(1, 200)) for _ in range(150)]
    monkeypatch.setattr(ranking, "POSTINGS_BLOCK_SIZE", 100)
    search.write_index(
        tmp_path, [Product(f"A{number:03d}", " ".join(text), [1], 1) for number, text in enumerate(texts)]
    )
    index, mean_length = search.SearchIndex(tmp_path), np.mean([len(text) for text in texts])
    document_frequency = Counter(word for text in texts for word in set(text))

    def compute_score(query, text):
        norm = 0.9 * (0.6 + 0.4 * ranking.quantize_length(len(text)) / mean_length)
        idf = {
            word: math.log(1 + (150 - document_frequency[word] + 0.5) / (document_frequency[word] + 0.5))
            for word in query
        }
        return sum(idf[word] * text.count(word) / (text.count(word) + norm) for word in query)

    for _ in range(20):
        query = rng.choices([*words[:8], "unknown"], k=4)
        scores = [compute_score(query, text) for text in texts]
        expected_scores = sorted(filter(None, scores), reverse=True)[:50]
        assert [scores[row] for row in index.search(" ".join(query))] == pytest.approx(
            expected_scores, rel=1e-5
        )


@pytest.mark.parametrize(
    ("size", "match_fraction"), [(30, 0.5), (100_000, 0.9), (100_000, 0.001), (100_000, 0)]
)
def test_select_top_k_equals_full_sort(size, match_fraction):
    rng = np.random.default_rng(0)
    scores = (rng.integers(1, 5000, size) * (rng.random(size) < match_fraction)).astype(np.float32)
    ties = rng.permutation(size)
    expected = [row for row in np.lexsort((ties, -scores))[:50] if scores[row] > 0]
    assert ranking.select_top_k(scores, search.MAX_RESULT_COUNT, ties).tolist() == expected


def test_indexed_fields_operators_and_tie_order(open_sample_env):
    env = open_sample_env()

    def search_asins(query):
        return re.findall(r"B0\w+", run_actions(env, f"search[{query}]"))

    assert search_asins("mats") == [f"B0MAT{number:02d}" for number in range(10)], "ties are ordered by asin"
    assert search_asins("soft") == search_asins("café") == ["B0RUG"]
    assert search_asins("thick") == [], "only the first bullet counts"
    assert search_asins("<q> rugs") == ["B0RUG"]
    assert search_asins("<c> garden")[:2] == search_asins("<a> wool")[:2] == ["B0RUG", "B0MAT11"], (
        "file order"
    )
    assert len(search_asins("<r>")) == 10
    assert run_actions(env, "search[<r>]") != env.step("search[<r>]")[0]
