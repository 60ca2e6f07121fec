"""WebShop's report metrics. The exported names are the fields of `pipeline.analysis.hooks.ReportHooks`."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from pipeline.envs.webshop.hooks.published import PUBLISHED, PUBLISHED_NOTES

__all__ = [
    "DETAILS",
    "FAILURES",
    "HEADLINE",
    "LABELS",
    "METRICS",
    "PAGE_KINDS",
    "PUBLISHED",
    "PUBLISHED_NOTES",
    "TRAP_METRIC",
    "explain",
    "failure",
    "measure",
]

PAGE_KINDS = ["search", "results", "product", "detail"]
DETAILS = [
    "type",
    "attribute_hits",
    "attributes",
    "option_hits",
    "options",
    "price_ok",
    "exact",
    "target_bought",
]
METRICS = {
    "searches": ("Searches", "Valid searches"),
    "unique_queries": ("Unique queries", "Distinct valid queries after folding case and whitespace"),
    "opens": ("Product opens", "Valid moves from results to a product"),
    "unique_products": ("Unique products", "Distinct products opened; being listed is no visit"),
    "revisits": ("Revisits", "Opens of a product that was opened before"),
    "option_selections": ("Option selections", "Valid option clicks"),
    "option_changes": ("Option changes", "Option clicks that replace a different value on the same axis"),
    "paginations": ("Pagination", "Previous or next on a results page"),
    "backtracks": ("Backtracking", "Previous on any other page, and back to search"),
    "reads": ("Detail pages", "Opens of a description, features or reviews"),
    "first_open_rank": ("First-open rank", "Result rank of the first product opened; missing if none"),
    "query_repeats": ("Top query's count", "How often the most frequent query was submitted, valid or not"),
}
LABELS = {"catalogue": "Catalogue", "goal_set": "Goal set", "split_rule": "Split by"}
HEADLINE = ["searches", "opens", "option_selections"]
TRAP_METRIC = "query_repeats"
FAILURES = {
    "wrong product": "bought something of another type, or without a required attribute",
    "over budget": "bought a matching product above the price limit",
    "missed option": "bought a matching product within budget, without a required option",
}


def _normalize_text(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()


def measure(turns: pl.DataFrame) -> pl.DataFrame:
    """Return one row of METRICS per episode whose page kinds are WebShop's."""
    event, subject, kind = pl.col("event"), pl.col("subject"), pl.col("page_kind")
    opened, option = event == "open", event.is_in(["option", "option_change"])
    searches = turns.select(
        "episode", query=_normalize_text(pl.col("action").str.extract(r"^search\[(.*)\]"))
    )
    repeats = searches.drop_nulls().group_by("episode", "query").len().group_by("episode").agg(pl.max("len"))
    return (
        turns.with_columns(query=pl.when(event == "search").then(_normalize_text(subject)))
        .group_by("episode")
        .agg(
            pl.first("cell"),
            is_webshop=kind.is_not_null().any() & kind.is_in(PAGE_KINDS).all(),
            option_name_missing=(option & subject.is_null()).any(),
            searches=(event == "search").sum(),
            unique_queries=pl.col("query").drop_nulls().n_unique(),
            opens=opened.sum(),
            unique_products=subject.filter(opened).n_unique(),
            option_selections=option.sum(),
            option_changes=(event == "option_change").sum(),
            paginations=(event == "paginate").sum(),
            backtracks=(event == "back").sum(),
            reads=(event == "read").sum(),
            first_open_rank=pl.col("rank").filter(opened).first(),
        )
        .filter("is_webshop")
        .join(repeats, on="episode", how="left")
        .with_columns(
            revisits=pl.col("opens") - pl.col("unique_products"),
            query_repeats=pl.col("len").fill_null(0),
            # Null for the whole cell; otherwise the episodes without an option click would give a mean of 0.
            option_changes=pl.when(~pl.col("option_name_missing").any().over("cell")).then("option_changes"),
        )
        .select("episode", *METRICS)
    )


def failure() -> pl.Expr:
    """Return the first key of FAILURES that applies to a purchase."""
    details = {name: pl.col(f"detail_{name}") for name in DETAILS}
    return (
        pl.when(
            (details["target_bought"] != 1)
            & ((details["type"] < 1) | (details["attribute_hits"] < details["attributes"]))
        )
        .then(pl.lit("wrong product"))
        .when(details["price_ok"] == 0)
        .then(pl.lit("over budget"))
        .when(details["option_hits"] < details["options"])
        .then(pl.lit("missed option"))
    )


def explain(episode: Mapping[str, Any]) -> str | None:
    """Return the reward formula with this episode's values substituted."""
    type_match, hits, attributes, option_hits, options, price, exact, target = (
        episode[f"detail_{name}"] for name in DETAILS
    )
    if None in (type_match, hits, attributes, option_hits, options, price):
        return None
    text = (
        f"Type match {type_match:g} * ({hits:g} of {attributes:g} attributes"
        f" + {option_hits:g} of {options:g} options + {price:g} for the price) / {attributes + options + 1:g}."
    )
    if target is not None:
        text += " Bought the goal's own product" if target else " Bought a different product"
        text += ", with exactly its options." if exact else "."
    return text
