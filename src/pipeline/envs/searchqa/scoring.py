"""Token F1 and exact match, as MuSiQue's and HotpotQA's scripts define them."""

import re
import string
from collections import Counter

from pipeline.envs.searchqa.question import Question

_PUNCTUATION_TABLE = str.maketrans("", "", string.punctuation)
_ARTICLE_PATTERN = re.compile(r"\b(?:an?|the)\b")
YES_NO_ANSWERS = (["yes"], ["no"], ["noanswer"])


def tokenize_text(text: str) -> list[str]:
    return _ARTICLE_PATTERN.sub(" ", text.lower().translate(_PUNCTUATION_TABLE)).split()


def contains_answer(text: str, answer: str) -> bool:
    """Return whether the words of `answer` occur contiguously in `text`. True for an empty answer."""
    text_words, answer_words = (" ".join(re.findall(r"\w+", value.lower())) for value in (text, answer))
    return not answer_words or f" {answer_words} " in f" {text_words} "


def _compute_f1(predicted: list[str], gold: list[str], strict_yes_no: bool) -> float:
    if predicted == gold:
        return 1.0
    if strict_yes_no and (predicted in YES_NO_ANSWERS or gold in YES_NO_ANSWERS):
        return 0.0
    return 2 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))


def score_answer(question: Question, answer: str) -> tuple[float, bool]:
    """Return the maximum F1 over the accepted answers, and whether one of them matches exactly."""
    predicted, accepted = tokenize_text(answer), list(map(tokenize_text, question.answers))
    return max(
        _compute_f1(predicted, gold, question.strict_yes_no) for gold in accepted
    ), predicted in accepted
