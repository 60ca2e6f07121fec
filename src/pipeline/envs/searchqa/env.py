"""Question answering with a search engine, as a Gymnasium environment."""

import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pipeline.common.texts import collapse_whitespace
from pipeline.envs.base import ActionTemplate, Outcome
from pipeline.envs.listed import ListedEnv, build_step_info, read_tasks
from pipeline.envs.searchqa import example
from pipeline.envs.searchqa.corpus import Corpus, Passage
from pipeline.envs.searchqa.expert import solve_question
from pipeline.envs.searchqa.queries import extract_keywords, extract_names
from pipeline.envs.searchqa.question import Question
from pipeline.envs.searchqa.scoring import score_answer, tokenize_text
from pipeline.records import Episode

QUESTION_PREFIX = "Question: "
INVALID_ACTION_MESSAGE = "Invalid action. Write search[query] or answer[text]."
FINAL_PAGE = "The answer has been given."
ACTION_PATTERNS = (
    re.compile(r"(search|answer) ?\[(.*)\]", re.IGNORECASE),
    re.compile(r"<(search|answer)>(.*)</\1>", re.IGNORECASE),  # Search-R1's syntax
)
MAX_TITLE_WORDS = 6


def _parse_action(action: str) -> tuple[str, str] | None:
    """Return (verb, argument)."""
    for pattern in ACTION_PATTERNS:
        if (match := pattern.fullmatch(collapse_whitespace(action))) and match[2].strip():
            return match[1].lower(), match[2].strip()
    return None


def _summarize_results(results: list[Passage]) -> str:
    titles = (" ".join((passage.title or passage.text).split()[:MAX_TITLE_WORDS]) for passage in results)
    return f"Found {'; '.join(titles) or 'nothing'}."


class SearchQAEnv(ListedEnv[Question]):
    rules = (
        "Answer the question. Look facts up one by one with search[query], then give a short answer[text]."
    )
    step_may_block = False

    def __init__(self, directory: Path, hits: int, passage_words: int | None) -> None:
        task_list = read_tasks(directory, Question)
        self._search: Callable[[str], list[Passage]] = Corpus(directory, hits, passage_words).search
        super().__init__(task_list, view=f"{hits}x{passage_words or 'all'}")

    def _start_episode(self, task: Question) -> str:
        self._question, self.task, self.page_kind = task, task.text, "question"
        self._results: list[Passage] = []
        self._answer: str | None = None
        self._summary = "Nothing changes."
        return QUESTION_PREFIX + task.text

    def _normalize_instruction(self, text: str) -> str:
        return " ".join(tokenize_text(text.rpartition(QUESTION_PREFIX)[2]))

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        done = self._answer is not None
        if done or (parsed := _parse_action(action)) is None:
            self._summary = "Nothing changes."
            return FINAL_PAGE if done else INVALID_ACTION_MESSAGE, 0.0, done, False, build_step_info(None)
        verb, argument = parsed
        if verb == "answer":
            self._answer, self.page_kind, self._summary = argument, "done", f"Answered {argument}."
            return FINAL_PAGE, self.outcome().reward, True, False, build_step_info(verb, argument)
        self._results, self.page_kind = self._search(argument), "results"
        self._summary = _summarize_results(self._results)
        page = "\n".join(map(str, self._results)) or "No results."
        return page, 0.0, False, False, build_step_info(verb, argument)

    def list_admissible_actions(self) -> list[str]:
        """Any query is valid. List those that copy the question, or a title or name on the page."""
        if self._answer is not None:
            return []
        queries = [extract_keywords(self.task), *extract_names(self.task)]
        for passage in self._results:
            queries += [extract_keywords(passage.title), *extract_names(passage.text)]
        return [f"search[{query}]" for query in dict.fromkeys(queries) if query]

    def list_action_templates(self) -> list[ActionTemplate]:
        return (
            [ActionTemplate("search[", "]"), ActionTemplate("answer[", "]")] if self._answer is None else []
        )

    def normalize_action(self, action: str) -> str:
        return f"{parsed[0]}[{parsed[1]}]" if (parsed := _parse_action(action)) else action.strip()

    def summarize_step(self) -> str:
        return self._summary

    def outcome(self) -> Outcome:
        question = self._question
        f1, exact_match = (0.0, False) if self._answer is None else score_answer(question, self._answer)
        return Outcome(f1, exact_match, question.group, question.template)

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        return solve_question(self._question, self._search)

    def build_worked_example(self) -> Episode:
        clone = self.branch()
        clone._search = example.RESULTS.__getitem__
        return clone._run_example(clone._start_episode(example.QUESTION), example.SCRIPT)
