"""Reads questions and passages in MuSiQue's format, HotpotQA's, or a minimal one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field

from pipeline.common.errors import InputError
from pipeline.common.rows import read_rows, validate_row
from pipeline.common.texts import collapse_whitespace
from pipeline.envs.searchqa.corpus import Passage
from pipeline.envs.searchqa.question import Hop, Question
from pipeline.envs.searchqa.scoring import YES_NO_ANSWERS, contains_answer, tokenize_text

HOP_REFERENCE_PATTERN = re.compile(r"#(\d+)")


def _require_non_blank(text: str) -> str:
    if not text:
        raise ValueError("must not be blank")
    return text


def _convert_to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _convert_to_pairs(value: Any) -> Any:
    """The Hugging Face copy of HotpotQA has two columns where the original files have pairs."""
    if isinstance(value, dict) and len(value) == 2 and "title" in value:
        return list(zip(value["title"], *(value[key] for key in value if key != "title"), strict=True))
    return value


Line = Annotated[str, AfterValidator(collapse_whitespace)]
NonBlankLine = Annotated[Line, AfterValidator(_require_non_blank)]


class Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Paragraph(Record):
    title: Line = ""
    text: Line = Field(validation_alias=AliasChoices("text", "paragraph_text", "contents"))


class DecompositionStep(Record):
    question: NonBlankLine
    answer: NonBlankLine
    paragraph_support_idx: int | None = Field(None, ge=0)


class QuestionRecord(Record):
    id: Line = Field("", validation_alias=AliasChoices("id", "_id"))
    question: NonBlankLine
    answer: Annotated[list[NonBlankLine], BeforeValidator(_convert_to_list)] = Field(
        min_length=1, validation_alias=AliasChoices("answer", "answers", "golden_answers")
    )
    answer_aliases: list[Line] = []
    answerable: bool = True
    type: Line = ""
    paragraphs: list[Paragraph] = []
    question_decomposition: list[DecompositionStep] = []
    context: Annotated[list[tuple[Line, list[str]]], BeforeValidator(_convert_to_pairs)] = []
    supporting_facts: Annotated[list[tuple[Line, int]], BeforeValidator(_convert_to_pairs)] = []

    def list_passages(self) -> list[Passage]:
        return [Passage(paragraph.title, paragraph.text) for paragraph in self.paragraphs] + [
            Passage(title, collapse_whitespace(" ".join(sentences))) for title, sentences in self.context
        ]


def _build_decomposition_hops(entry: QuestionRecord, location: str) -> list[Hop]:
    hops: list[Hop] = []

    def resolve_reference(match: re.Match[str]) -> str:
        # A number that is not an earlier hop is literal text, as in "#9 Dream".
        return hops[int(match[1]) - 1].answer if 1 <= int(match[1]) <= len(hops) else match[0]

    for step in entry.question_decomposition:
        title, support_index = None, step.paragraph_support_idx
        if support_index is not None and entry.paragraphs:
            if support_index >= len(entry.paragraphs):
                raise InputError(
                    f"{location}, field 'paragraph_support_idx': {support_index} is out of range for "
                    f"{len(entry.paragraphs)} paragraphs (indices start at 0)"
                )
            title = entry.paragraphs[support_index].title
        hops.append(Hop(HOP_REFERENCE_PATTERN.sub(resolve_reference, step.question), step.answer, title))
    return hops


def _infer_hops(entry: QuestionRecord) -> list[Hop]:
    """Return one hop per supporting article or, without any, a single hop to the answer."""
    answer = "" if tokenize_text(entry.answer[0]) in YES_NO_ANSWERS else entry.answer[0]
    text_by_title = dict(entry.list_passages())
    titles = dict.fromkeys(title for title, _ in entry.supporting_facts)
    hops = [
        Hop(title, answer if contains_answer(text_by_title.get(title, ""), answer) else "", title)
        for title in titles
    ]
    return sorted(hops, key=lambda hop: bool(hop.answer)) or [Hop(entry.question, answer)]


def read_questions(path: Path, split: str) -> Iterator[tuple[str, Question, list[Passage]]]:
    """Yield (source location, question, passages) for each answerable question."""
    for row_number, (location, row) in enumerate(read_rows(path), 1):
        entry = validate_row(QuestionRecord, row, location)
        if not entry.answerable:
            continue
        hops = _build_decomposition_hops(entry, location) or _infer_hops(entry)
        question = Question(
            id=entry.id or f"{split}_{row_number}",
            text=entry.question,
            group=f"{hops[-1].question} {entry.answer[0]}",  # many questions end in the same hop
            template=entry.type or f"{len(hops)}hop",
            answers=[*entry.answer, *filter(None, entry.answer_aliases)],
            hops=hops,
            strict_yes_no=bool(entry.supporting_facts),
        )
        yield location, question, entry.list_passages()


def read_corpus(path: Path) -> Iterator[Passage]:
    for location, row in read_rows(path):
        if isinstance(row, dict) and "text" not in row and "\n" in str(row.get("contents")):
            # Search-R1's and FlashRAG's corpora: a title in quotes, then the text.
            title, text = str(row["contents"]).split("\n", 1)
            row = {"title": title.strip().strip('"'), "text": text}
        paragraph = validate_row(Paragraph, row, location)
        yield Passage(paragraph.title, paragraph.text)
