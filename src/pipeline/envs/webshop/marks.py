"""Selects the results that best match a query. It reads the query and product pages, never the goal."""

from pipeline.envs.analyser import extract_terms
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.site import Listing


def find_best_matches(listing: Listing) -> list[int]:
    """Return the indices of the results that miss the fewest query terms and comma-separated phrases."""
    terms = set(extract_terms(listing.query))
    phrases = {phrase.strip() for phrase in listing.query.split(",")}

    def count_missing(product: Product) -> int:
        non_option_phrases = phrases - product.option_name_by_value.keys()
        return len(terms - product.terms) + sum(
            all(phrase not in text for text in product.lowercase_texts) for phrase in non_option_phrases
        )

    counts = [count_missing(product) for product in listing.products]
    min_count = min(counts, default=0)
    return [index for index, count in enumerate(counts) if count == min_count]
