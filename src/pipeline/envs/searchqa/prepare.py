"""Converts question and corpus files to a task list, a passage store and a search index."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace
from tqdm import tqdm

from pipeline.common.errors import InputError
from pipeline.envs.listed import write_tasks
from pipeline.envs.searchqa.corpus import Passage, write_corpus
from pipeline.envs.searchqa.loader import read_corpus, read_questions
from pipeline.envs.searchqa.question import Question
from pipeline.envs.searchqa.splits import split_questions

PROGRESS_DELAY_SECONDS = 10  # a small corpus needs no progress bar


def _read_question_files(files: dict[str, Path]) -> tuple[dict[str, list[Question]], list[Passage]]:
    """Return the questions by split, and the distinct passages in their files."""
    questions_by_split: dict[str, list[Question]] = {split: [] for split in files}
    distinct_passages: dict[Passage, None] = {}
    location_by_id: dict[str, str] = {}
    for split, path in files.items():
        ids_in_file = set()
        for location, question, passages in read_questions(path, split):
            if question.id in ids_in_file:
                raise InputError(
                    f"{location}: duplicate id '{question.id}', first used in {location_by_id[question.id]}"
                )
            ids_in_file.add(question.id)
            if question.id in location_by_id:  # different files often use the same numbering
                question = replace(question, id=f"{split}_{question.id}")
            location_by_id[question.id] = location
            questions_by_split[split].append(question)
            distinct_passages |= dict.fromkeys(passages)
    return questions_by_split, list(distinct_passages)


def _index_passages(output_directory: Path, passages: Iterable[Passage], questions: list[Question]) -> int:
    """Write the corpus and return its size. Clear each hop's `title` that the corpus lacks."""
    missing_titles = {hop.title for question in questions for hop in question.hops}

    def iterate_passages() -> Iterator[Passage]:
        for passage in tqdm(passages, "Reading passages", delay=PROGRESS_DELAY_SECONDS):
            missing_titles.discard(passage.title)
            yield passage

    passage_count = write_corpus(output_directory, iterate_passages())
    for question in questions:
        question.hops[:] = [
            replace(hop, title=None) if hop.title in missing_titles else hop for hop in question.hops
        ]
    return passage_count


def prepare_data(files: dict[str, Path], seed: int, output_directory: Path) -> None:
    question_files = {split: path for split, path in files.items() if split != "corpus"}
    questions_by_split, question_passages = _read_question_files(question_files)
    if "corpus" not in files and not question_passages:
        raise InputError(f"{files['train']}: the questions include no passages; set `corpus`")
    splits, overlap_count = split_questions(questions_by_split, seed)
    for split, members in splits.items():
        if not members:
            raise InputError(
                f"{files.get(split, files['train'])}: the {split} split is empty, because splits "
                "cannot share a question or a hop; add questions"
            )
    questions = [question for members in questions_by_split.values() for question in members]
    passages = read_corpus(files["corpus"]) if "corpus" in files else question_passages
    passage_count = _index_passages(output_directory, passages, questions)
    labels = {"passages": passage_count, "split_seed": seed, "overlap_removed": overlap_count}
    write_tasks(output_directory, questions, splits, files.values(), **labels)
