"""The printed output of the ReAct paper's WebShop notebook."""

import re
from pathlib import Path

from pipeline.common.errors import InputError
from pipeline.envs.webshop.hooks import logged_pages
from pipeline.records import Episode, Turn

START = re.compile(r"^(?:(\d+)[ \t]*\n+)?Action: reset[ \t]*$", re.M)
STEP = re.compile(r"^Action:(.*)\n+Observation:[ ]?", re.M)
# Printed after each episode: the episode count, then running means of reward, success and errors.
STATISTICS = re.compile(r"^(\d+) [\d.e-]+ [\d.e-]+ ([\d.e-]+)[ \t]*$", re.M)


def read_text(text: str, path: Path) -> list[Episode] | None:
    if not (starts := list(START.finditer(text))):
        return None
    episodes: list[Episode] = []
    failure_count = 0
    for start, next_start in zip(starts, [*starts[1:], None], strict=True):
        block = text[start.start() : next_start.start() if next_start else None]
        statistics = STATISTICS.search(block)
        parts = STEP.split(block[: statistics.start() if statistics else None])
        actions, pages = (
            [action.strip() for action in parts[3::2]],
            [page.strip("\n") for page in parts[2::2]],
        )
        task = logged_pages.instruction(pages[0]) if pages else None
        if task is None:
            line_number = text.count("\n", 0, start.end()) + 1
            raise InputError(f"{path}, line {line_number}: no WebShop instruction follows 'Action: reset'")
        turns = [
            Turn(page, action or None, reply=action) for page, action in zip(pages, actions, strict=False)
        ]
        logged_pages.annotate(turns, pages[-1])

        reward = logged_pages.printed_reward(pages[-1])
        episode = Episode(f"fixed_{start[1] or len(episodes)}", task, turns, "unknown", reward)
        if turns and turns[-1].event == "buy":
            episode.status = "done"
        if statistics:
            previous_failure_count, failure_count = (
                failure_count,
                round(int(statistics[1]) * float(statistics[2])),
            )
            if reward is None and failure_count > previous_failure_count:
                episode.status, episode.error = "error", "the notebook counted a failure"
            elif reward is None:
                # The notebook scores 0 without a purchase, and for one that returns a blank page.
                episode.reward = 0.0
                episode.status = "done" if episode.status == "done" else "step_limit"
        episode.success = None if episode.reward is None else episode.reward == 1
        episodes.append(episode)
    return episodes
