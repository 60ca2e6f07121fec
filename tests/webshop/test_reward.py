import itertools
import random

import pytest

from pipeline.common.errors import InputError
from pipeline.envs.webshop import fuzzy, nouns
from pipeline.envs.webshop.goals import Goal
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.reward import compute_score, find_best_selection


def build_product(title="rug", **fields):
    return Product("A", title, [5], 5, nouns=title.split(), **fields)


def build_goal(target=None, attributes=(), values=(), option_names=None, max_price=10):
    return Goal("", target or build_product(), list(attributes), tuple(values), option_names, max_price)


@pytest.mark.parametrize(
    ("bought", "target_value", "ratio"),
    [
        ("gold", "('color', 'golden')", 50),
        ("rectangular", "('item shape', 'rectangular')", 100),
        ("tan", "('item shape', 'rectangular')", 24),
        ("large", "('size', 'x-large')", 100),
        ("x-large", "('size', 'large')", 83),
        ("é", "é", 0),
    ],
)
def test_fuzzy_ratio(bought, target_value, ratio):
    assert fuzzy.compute_ratio(bought, target_value) == ratio


def test_is_match_equals_thresholded_ratio():
    rng = random.Random(0)
    words = [
        "cotton",
        "cottons",
        "coton",
        "x-large",
        "large",
        "xx",
        "7",
        "7.5",
        "café",
        "a_b",
        "wash",
        "washes",
        "日",
    ]
    pairs = [[" ".join(rng.choices(words, k=rng.randint(0, 4))) for _ in "ab"] for _ in range(3000)]
    assert sum(80 < fuzzy.compute_ratio(*pair) < 91 for pair in pairs) > 50
    assert [pair for pair in pairs if fuzzy.is_match(*pair) != (fuzzy.compute_ratio(*pair) > 85)] == []


@pytest.mark.parametrize(
    ("bought", "option_name", "target_value", "hits"),
    [
        ("navy blue", "color", "navy blue", 1),
        ("golden", "color", "golden", 0),
        ("rectangular", "item shape", "rectangular", 0),
        ("large", "size", "x-large", 1),
        ("x-large", "size", "large", 0),
        ("black2", None, "black1", 1),
        ("golden", None, "golden", 1),
    ],
)
def test_option_match_reproduces_original_bugs(bought, option_name, target_value, hits):
    assert (
        compute_score(
            build_goal(values=[target_value], option_names=option_name and (option_name,)),
            build_product(),
            [bought],
        ).option_hits
        == hits
    )


@pytest.mark.parametrize(
    ("target", "fields", "expected"),
    [
        ("mat", {"query": "same"}, 0),
        ("rug " * 11, {"query": "same"}, 0.1),
        ("rug a b c", {}, 1),
        ("rug a b c d", {}, 0.5),
        ("rug a b c d", {"query": "same"}, 1),
        ("rug a b c d", {"category_path": "Floor\u203aHome "}, 1),
        ("", {}, 0.5),
    ],
)
def test_type_reward(target, fields, expected):
    goal = build_goal(build_product(target, query="same", category_path="Home \u203a Floor \u203a Rugs"))
    assert compute_score(goal, build_product(**fields), []).type == expected


def test_attributes_price_and_total():
    bought = build_product(
        "rug Wool", attributes=["easy cleaning"], bullets=["Non", "Slip"], description="Handmade"
    )
    attributes = ["wool", "easy clean", "non slip", "hand", "round"]
    assert compute_score(build_goal(attributes=attributes, max_price=5), bought, []).reward == 5 / 6
    assert compute_score(build_goal(attributes=attributes, max_price=4), bought, []).reward == 4 / 6


def test_best_selection_equals_exhaustive_search():
    rng = random.Random(0)
    values = ["gold", "golden", "large", "x-large", "red", "dark red", "rectangular", "size", "7", "7.5"]
    for _ in range(300):
        options = {option_name: rng.sample(values, 3) for option_name in ("color", "shape", "size")}
        product = build_product(options=options)
        goal = build_goal(
            product, values=map(rng.choice, options.values()), option_names=rng.choice([None, tuple(options)])
        )
        selectable_values = [
            [
                value
                for value, value_option_name in product.option_name_by_value.items()
                if value_option_name == option_name and value != "7"
            ]
            for option_name in options
        ]
        best_reward = max(
            compute_score(goal, product, combination).reward
            for combination in itertools.product(*filter(None, selectable_values))
        )
        selection = find_best_selection(goal, product, lambda value: value != "7")
        assert compute_score(goal, product, selection).reward == best_reward
        assert len({product.option_name_by_value[value] for value in selection}) == len(selection)
        assert "7" not in selection


def test_real_titles_are_tagged_by_spacy(open_real_env):
    assert open_real_env().get_labels()["tagger"].startswith("en_core_web_sm 3.")
    (tagged,) = nouns.Tagger("spacy").tag_products([build_product("A soft blanket for sleepy dogs")])
    assert tagged.nouns == ["blanket", "dogs"]


def test_model_download_error_lists_alternatives(isolated_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(nouns, "MODEL", "absent_model")
    monkeypatch.setattr(nouns, "CHANNEL", tmp_path.as_uri())
    with pytest.raises(InputError, match=r"spacy download.*tagger: words"):
        nouns.locate_model()
