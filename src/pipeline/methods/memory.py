"""Contextual Experience Replay's buffer: distillation after an episode, and retrieval before one."""

import re
from collections.abc import Iterator
from typing import Literal

from pydantic import Field, FilePath
lazy import bm25s

from pipeline.agents.context import RolloutContext
from pipeline.agents.rollout import count_env_steps
from pipeline.common.progress import track_progress
from pipeline.common.seeds import create_rng
from pipeline.common.settings import Settings
from pipeline.common.texts import collapse_whitespace, read_text
from pipeline.envs.capabilities import Capability
from pipeline.experience.collection import get_demonstration_index
from pipeline.experience.demonstrations import Reply, reset_env, run_scripted_episode
from pipeline.model.generation.requests import END_OF_LINE, GenerationCoroutine, Request
from pipeline.records import Episode, Memory

type MemoryKind = Literal["dynamics", "skill"]

EXAMPLE = """\
Task: Renew the loan of Moby-Dick.
Page: Library. [My loans] [Catalogue]
Action: click[my loans]
Page: Loans: Moby-Dick, due Friday [Renew]
Action: click[renew]
Known: nothing"""
DISTILLATION_PROMPTS: dict[MemoryKind, str] = {
    "dynamics": f"""\
Read an episode and describe one page of the site that is not known yet: a name, then what it shows, how to \
reach it and what it is for.

{EXAMPLE}
Entry: Loans page | Lists borrowed books. Reach it with click[my loans]. Use it to renew a book.
""",
    "skill": f"""\
Read an episode and state one reusable skill that is not known yet: a summary with {{placeholders}}, then its \
steps with example actions.

{EXAMPLE}
Entry: Renew {{book}} | Open the loans with click[my loans], find {{book}}, then click[renew].
""",
}
RETRIEVAL_PROMPT = (
    "{rules}\n\nExperience:\n{entries}\n\nTask: {task}\nThe numbers of up to {count} useful entries:"
)
HEADINGS: dict[MemoryKind, str] = {"dynamics": "Pages that you know:", "skill": "Skills that you have:"}


class MemorySettings(Settings):
    kinds: list[MemoryKind] = Field(["dynamics", "skill"], min_length=1)
    source: Literal["expert", "exploration"] = Field("expert", description="Source of offline trajectories")
    successful_only: bool = False
    retrieval: Literal["model", "bm25"] = Field(
        "model", description="bm25 suits models that are too small to select entries"
    )
    count: int = Field(5, ge=1, description="Maximum entries of each kind in a prompt")
    entries_per_episode: int = Field(
        3, ge=1, description="Maximum per kind; distillation stops at the first rejected entry"
    )
    max_tokens: int = Field(96, ge=1, description="Maximum length of an entry")
    shown: int = Field(50, ge=1, description="Maximum entries listed to the model, preselected by BM25")
    page_tokens: int = Field(256, ge=1, description="Maximum length of each observation in a transcript")
    prompt_files: dict[MemoryKind, FilePath] = Field({}, description="Replace the distillation prompts")

    def list_required_capabilities(self) -> set[Capability]:
        return {"admissible_actions"} if self.source == "exploration" else set()


def format_transcript(context: RolloutContext, episode: Episode, page_tokens: int) -> str:
    """Return the task, observations and actions of `episode`, without its reward."""
    lines = [f"Task: {episode.task}"]
    for turn in episode.turns:
        page_ids = context.tokenizer.encode(collapse_whitespace(turn.prompt_text))[:page_tokens]
        lines += [f"Page: {context.tokenizer.decode(page_ids)}", f"Action: {turn.action or '(none)'}"]
    return "\n".join(lines)


def run_random_walk(context: RolloutContext, demonstration: Episode) -> Episode:
    """Take uniformly sampled actions on a demonstration's goal. Free text is three words of the task."""

    def generate_replies() -> Iterator[Reply]:
        rng = create_rng(context.seed, get_demonstration_index(demonstration))
        while True:
            words = " ".join(rng.choices(env.task.split(), k=3))
            templated_actions = [prefix + words + suffix for prefix, suffix in env.list_action_templates()]
            yield None, rng.choice(env.list_admissible_actions() + templated_actions or [words])

    with context.env.spawn() as env:
        episode = run_scripted_episode(env, demonstration.goal, generate_replies, context.max_steps)
    context.counts["env_steps"] += count_env_steps([episode])
    return episode


def select_by_bm25(query: str, entries: list[Memory], count: int) -> list[Memory]:
    if len(entries) <= count:
        return entries
    query_terms, *entry_terms = bm25s.tokenize(
        [query, *(f"{entry.kind} {entry.title} {entry.text}" for entry in entries)],
        return_ids=False,
        show_progress=False,
    )
    retriever = bm25s.BM25()
    retriever.index(entry_terms, show_progress=False)
    scores = retriever.get_scores(query_terms or [entries[0].kind])
    return [entries[index] for index in sorted(range(len(entries)), key=lambda index: -scores[index])[:count]]


class MemoryBuffer:
    """`entries` includes rejected distillations, so that they are counted."""

    def __init__(self, context: RolloutContext, settings: MemorySettings, entries: list[Memory]) -> None:
        self.context = context
        self.settings = settings
        self.entries = entries

    def list_kept_entries(self, kind: MemoryKind) -> list[Memory]:
        return [entry for entry in self.entries if entry.kind == kind and entry.verdict == "kept"]

    def count_filter_results(self) -> dict[str, float]:
        verdicts = [entry.verdict for entry in self.entries]
        return {f"distillations_{name}": verdicts.count(name) for name in ("kept", "malformed", "repeat")}

    def _build_request(self, header: str, text: str, max_tokens: int) -> Request:
        tokenizer = self.context.tokenizer
        header_ids = tokenizer.bos_token_ids + tokenizer.encode(header)
        prompt_ids = header_ids + tokenizer.encode(text)
        return Request(prompt_ids, max_tokens, END_OF_LINE, shared_prefix_length=len(header_ids))

    # Distillation. A caller with an adapter disables it first.

    def _generate_entries(
        self, episode: Episode, episode_index: int, kind: MemoryKind
    ) -> GenerationCoroutine[None]:
        prompt_file = self.settings.prompt_files.get(kind)
        prompt = read_text(prompt_file) if prompt_file else DISTILLATION_PROMPTS[kind]
        transcript = format_transcript(self.context, episode, self.settings.page_tokens)
        for _ in range(self.settings.entries_per_episode):
            listed_entries = select_by_bm25(transcript, self.list_kept_entries(kind), self.settings.shown)
            titles = "; ".join(entry.title for entry in listed_entries)
            output = yield self._build_request(
                prompt, f"\n{transcript}\nKnown: {titles or 'nothing'}\nEntry:", self.settings.max_tokens
            )
            title, _, text = (part.strip() for part in output.first_line.partition("|"))
            is_duplicate = title.lower() in {entry.title.lower() for entry in self.list_kept_entries(kind)}
            copies_example = f"| {text}\n" in prompt
            entry = Memory(episode_index, kind, title, text, "kept")
            if not (output.is_complete and title and text):
                entry.verdict = "malformed"
            elif is_duplicate or copies_example:
                entry.verdict = "repeat"
            self.entries.append(entry)
            if entry.verdict != "kept":
                return

    def distill_episode(self, episode: Episode, episode_index: int) -> None:
        """Append the entries of `episode`, which record `episode_index` as their source."""
        if episode.success or not self.settings.successful_only:
            old_count = len(self.entries)
            self.context.run(
                self._generate_entries(episode, episode_index, kind) for kind in self.settings.kinds
            )
            self.entries[old_count:] = sorted(self.entries[old_count:], key=lambda entry: entry.kind)

    def learn_offline(self, demonstrations: list[Episode]) -> None:
        """Distill each demonstration, or with source=exploration a random walk on its goal."""
        for demonstration in track_progress(demonstrations, "distilling", "episode"):
            is_exploration = self.settings.source == "exploration"
            episode = run_random_walk(self.context, demonstration) if is_exploration else demonstration
            self.distill_episode(episode, get_demonstration_index(demonstration))

    # Retrieval

    def _select_entries(self, task: str, entries: list[Memory]) -> GenerationCoroutine[list[Memory]]:
        candidates = select_by_bm25(task, entries, self.settings.shown)
        listing = "\n".join(
            f"{number}. {entry.title}: {entry.text}" for number, entry in enumerate(candidates, 1)
        )
        prompt = RETRIEVAL_PROMPT.format(
            rules=self.context.env_prompt.rules, entries=listing, task=task, count=self.settings.count
        )
        output = yield self._build_request("", prompt, 5 * self.settings.count)
        numbers = dict.fromkeys(int(number) for number in re.findall(r"\d+", output.first_line))
        selected_entries = [candidates[number - 1] for number in numbers if 1 <= number <= len(candidates)]
        self.context.counts["retrievals"] += 1
        self.context.counts["retrievals_empty"] += not selected_entries
        return selected_entries[: self.settings.count]

    def _build_memory_text(self, goal: str) -> GenerationCoroutine[str]:
        with self.context.env.spawn() as env:
            reset_env(env, goal)
            task = env.task
        lines = []
        for kind in self.settings.kinds:
            entries = self.list_kept_entries(kind)
            if self.settings.retrieval == "bm25":
                entries = select_by_bm25(task, entries, self.settings.count)
            elif entries:
                entries = yield from self._select_entries(task, entries)
            if entries:
                lines += [HEADINGS[kind], *(f"- {entry.title}: {entry.text}" for entry in entries)]
        return "\n".join(lines)

    def retrieve_memories(self, goals: list[str]) -> list[str]:
        """Return the memory text for each goal's prompt. The base model selects the entries."""
        with self.context.backend.disable_adapter():
            return self.context.run(map(self._build_memory_text, goals))
