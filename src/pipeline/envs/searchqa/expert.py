"""The scripted expert. It knows the required hops, but its queries use only words that it has observed."""

from collections.abc import Callable, Iterator

from pipeline.envs.searchqa.corpus import Passage
from pipeline.envs.searchqa.queries import build_vocabulary, extract_names
from pipeline.envs.searchqa.question import Hop, Question
from pipeline.envs.searchqa.scoring import contains_answer

FALLBACK_ANSWER = "unknown"


def _is_hop_answered(hop: Hop, results: list[Passage]) -> bool:
    return any(
        hop.title in (None, passage.title) and contains_answer(str(passage), hop.answer)
        for passage in results
    )


def _generate_queries(hop: Hop, question: str, observed_text: str, previous_queries: str) -> Iterator[str]:
    """Yield queries from specific to broad, without words that `question` and `observed_text` both lack."""
    observed_words = build_vocabulary(observed_text) | build_vocabulary(question)
    queried_words = build_vocabulary(previous_queries)
    unqueried = " ".join(
        word for terms, word in build_vocabulary(question).items() if terms not in queried_words
    )
    subject = " ".join(extract_names(hop.question))
    for text in (hop.question, f"{subject} {unqueried}", f"{hop.question} {question}", subject, question):
        if query := " ".join(
            observed_words[terms] for terms in build_vocabulary(text) if terms in observed_words
        ):
            yield query


def solve_question(question: Question, search: Callable[[str], list[Passage]]) -> Iterator[str]:
    """Search until every hop's answer has been observed. Submit FALLBACK_ANSWER if no query answers a hop."""
    pending_hops, observed_text, previous_queries = list(question.hops), "", ""
    while pending_hops:
        successful_queries = (
            query
            for hop in pending_hops
            for query in _generate_queries(hop, question.text, observed_text, previous_queries)
            if _is_hop_answered(hop, search(query))
        )
        if (query := next(successful_queries, None)) is None:
            yield f"answer[{FALLBACK_ANSWER}]"
            return
        yield f"search[{query}]"
        results = search(query)
        pending_hops = [hop for hop in pending_hops if not _is_hop_answered(hop, results)]
        observed_text, previous_queries = (
            " ".join([observed_text, *map(str, results)]),
            f"{previous_queries} {query}",
        )
    yield f"answer[{question.answers[0]}]"
