"""Builds splits that share no question and no hop."""

from collections import defaultdict

from scipy.cluster.hierarchy import DisjointSet

from pipeline.envs.listed import split_clusters
from pipeline.envs.searchqa.question import Question
from pipeline.envs.searchqa.scoring import tokenize_text

HELD_OUT_SIZES = {"test": (0.3, 2000), "validation": (0.1, 500)}  # fraction of the training file, and maximum


def _extract_facts(question: Question) -> set[str]:
    hops = (f"{hop.question} {hop.answer}" for hop in question.hops if hop.answer)
    return {" ".join(tokenize_text(text)) for text in (question.text, *hops)}


def _cluster_questions(questions: list[Question]) -> list[list[Question]]:
    """Return the connected components of the graph in which questions that share a fact are adjacent."""
    components = DisjointSet(range(len(questions)))
    first_index_by_fact: dict[str, int] = {}
    for index, question in enumerate(questions):
        for fact in _extract_facts(question):
            components.merge(first_index_by_fact.setdefault(fact, index), index)
    clusters = defaultdict(list)
    for index, question in enumerate(questions):
        clusters[components[index]].append(question)
    return list(clusters.values())


def split_questions(
    file_splits: dict[str, list[Question]], seed: int
) -> tuple[dict[str, list[Question]], int]:
    """Return the splits, and the number of training questions dropped for sharing a fact with a held-out file."""
    held_out = {split: questions for split, questions in file_splits.items() if split != "train"}
    held_out_facts = {
        fact for questions in held_out.values() for question in questions for fact in _extract_facts(question)
    }
    train = [
        question for question in file_splits["train"] if held_out_facts.isdisjoint(_extract_facts(question))
    ]
    sizes = {
        split: min(max(round(fraction * len(train)), 1), max_size)
        for split, (fraction, max_size) in HELD_OUT_SIZES.items()
        if split not in file_splits
    }
    return split_clusters(_cluster_questions(train), sizes, seed) | held_out, len(file_splits["train"]) - len(
        train
    )
