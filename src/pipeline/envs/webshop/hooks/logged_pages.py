"""Infers page kinds and events from logged WebShop observations, in any of the three published views."""

import re
from dataclasses import dataclass, field

from pipeline.records import Turn

ACTION = re.compile(r"(\w+)\[(.*)\]")
INSTRUCTION = re.compile(r"Instruction:\s*(?:\[SEP\]|\n)\s*(.+?)\s*(?:\[SEP\]|\n|$)")
REWARD = re.compile(r"Your score \(min 0\.0, max 1\.0\)(?::|\s|\[SEP\])*(\d+(?:\.\d+)?)")
RICH_BUTTON = re.compile(r"\[(?:clicked )?button\] (.*) \[(?:clicked )?button_\]")
PAGE_NUMBER = re.compile(r"page (\d+) \(total results: \d+\)")
ASIN = re.compile(r"(?=.*\d)[a-z0-9]{10}")
INVALID_ACTION_TEXT = "Invalid action!"
DETAILS = ("description", "features", "reviews", "attributes")
RESULTS_PER_PAGE = 10


@dataclass(frozen=True)
class Page:
    kind: str
    segments: list[str]
    ranks: dict[str, int] = field(default_factory=dict)
    option_name_by_value: dict[str, str | None] = field(default_factory=dict)


def instruction(page: str) -> str | None:
    matches = INSTRUCTION.findall(page)
    return matches[-1] if matches else None  # a worked example may come first


def printed_reward(page: str) -> float | None:
    match = REWARD.search(page)
    return float(match[1]) if match and "[Search]" not in page and "[SEP] Search" not in page else None


def _split_segments(text: str) -> list[tuple[str, bool | None]]:
    """Return (lowercased text, is_button) per segment. is_button is None in the `text` view."""
    if "[SEP]" in text:
        return [(part.strip().lower(), None) for part in text.split("[SEP]")]
    segments: list[tuple[str, bool | None]] = []
    for line in filter(None, map(str.strip, text.lower().split("\n"))):
        if rich_match := RICH_BUTTON.fullmatch(line):
            segments.append((rich_match[1].strip(), True))
        elif bracket_match := re.fullmatch(r"([^\[]*)\[+(.+?)\]+", line):
            segments += [(bracket_match[1].strip(), False)] if bracket_match[1] else []
            segments += [(value.strip(), True) for value in re.split(r"\]+\[+", bracket_match[2])]
        else:
            segments.append((line, False))
    return segments


def parse_page(observation: str) -> Page | None:
    """Return None if `observation` is not a whole page, such as ReAct's `OK.`."""
    segments = _split_segments(observation)
    texts = [text for text, _ in segments]
    if texts[-1:] == ["search"] and instruction(observation):
        return Page("search", texts)
    if page_match := next(filter(None, map(PAGE_NUMBER.fullmatch, texts)), None):
        first_rank = (int(page_match[1]) - 1) * RESULTS_PER_PAGE + 1
        return Page(
            "results",
            texts,
            {asin: rank for rank, asin in enumerate(filter(ASIN.fullmatch, texts), first_rank)},
        )
    if "< prev" not in texts:
        return None
    price_indices = [index for index, text in enumerate(texts) if text.startswith("price:")]
    if "buy now" not in texts or not price_indices:
        return Page("detail", texts)
    option_name_by_value: dict[str, str | None] = {}
    option_name = None
    # The options are between `< Prev` and the title, and start with an option name.
    for index, (text, is_button) in enumerate(segments[texts.index("< prev") + 1 : price_indices[-1] - 1]):
        if is_button is False:
            option_name = text
        elif index:
            option_name_by_value[text] = option_name
    return Page("product", texts, option_name_by_value=option_name_by_value)


def recognises(page: str) -> bool:
    return parse_page(page) is not None


def annotate(turns: list[Turn], last_page: str) -> None:
    """Set each turn's page_kind, valid, event, subject and rank, where the observations determine them."""
    texts = [*(turn.page for turn in turns), last_page]
    pages = [parse_page(text) for text in texts]
    page = None
    selected_values: dict[str, str] = {}
    for step, turn in enumerate(turns):
        page = pages[step] or page
        turn.page_kind = page.kind if page else None
        if page is None or turn.action is None:
            continue
        if turn.action.startswith("think["):
            turn.event = "think"
            continue
        if (parsed := ACTION.match(turn.action)) and texts[step + 1].strip() != INVALID_ACTION_TEXT:
            _infer_event(turn, parsed[1], parsed[2].lower(), page, pages[step + 1])
        turn.valid = turn.event is not None
        if turn.event == "open":
            selected_values = {}
        elif turn.event == "option" and turn.subject and parsed:
            if selected_values.get(turn.subject, parsed[2].lower()) != parsed[2].lower():
                turn.event = "option_change"
            selected_values[turn.subject] = parsed[2].lower()


def _infer_event(turn: Turn, verb: str, target: str, page: Page, next_page: Page | None) -> None:
    if verb == "search" and target:
        turn.event, turn.subject = "search", target
    elif verb != "click" or page.kind == "search":
        return
    elif target in ("back to search", "< prev", "next >") and target in page.segments:
        turn.event = "paginate" if page.kind == "results" and target != "back to search" else "back"
    elif page.kind == "results":
        # ReAct shows three results, but all ten can be opened.
        if target in page.ranks or (next_page and next_page.kind == "product"):
            turn.event, turn.subject, turn.rank = "open", target.upper(), page.ranks.get(target)
    elif page.kind == "product":
        if target == "buy now":
            turn.event = "buy"
        elif target in DETAILS and target in page.segments:
            turn.event = "read"
        elif target in page.option_name_by_value:
            turn.event, turn.subject = "option", page.option_name_by_value[target]
