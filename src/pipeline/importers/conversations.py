"""Parses chat logs: AgentTraj, ETO, ShareGPT, `messages`, and Word2World's rollouts and world-model data."""

import re
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator

from pipeline.common.errors import InputError
from pipeline.common.rows import validate_row
from pipeline.importers.hooks import load_log_hooks, query_hooks
from pipeline.records import Episode, Status, Turn

ROLES = {"human": "user", "observation": "user", "tool": "user", "gpt": "assistant", "model": "assistant"}
ACTION_LIST = re.compile(r"\s*Your admissible actions of the current situation are:\s*\[.*?\n\]\.", re.S)
BRACKETED = re.compile(r"\w+\[.*\]")
ACTION_LABEL = re.compile(r"\bAction:")
ACTION_TAG = re.compile(r"<action>(.*?)</action>", re.S)
THOUGHT_MARKERS = re.compile(r"^\s*Thought:|</?(?:think|thought)>")
ACKNOWLEDGEMENT = re.compile(r"\s*ok(ay)?\b", re.I)
TASK = re.compile(r"Your task is to:\s*(.+)")
SUCCESS_MARK = " [SUCCESS]"


class Message(BaseModel):
    role: Literal["system", "user", "assistant"] = Field(validation_alias=AliasChoices("role", "from"))
    text: str = Field(validation_alias=AliasChoices("content", "value"))
    loss: bool | None = None

    @field_validator("role", mode="before")
    @classmethod
    def _normalize_role(cls, role: Any) -> Any:
        name = str(role).strip().lower()
        return ROLES.get(name, name)

    @field_validator("text", mode="before")
    @classmethod
    def _join_text_parts(cls, text: Any) -> Any:
        if isinstance(text, list) and all(isinstance(part, dict) and "text" in part for part in text):
            return "".join(str(part["text"]) for part in text)
        return text


class Chat(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    messages: list[Message] = Field(validation_alias=AliasChoices("conversations", "messages"))
    goal: str | None = Field(None, validation_alias=AliasChoices("item_id", "id"))
    score: float | None = None
    reward: float | None = None
    success: bool | None = None


def parse_chat(row: Any, location: str, default_goal: str) -> Episode:
    chat = validate_row(Chat, row, location)
    pages, replies = _split_exchanges(chat.messages, location)
    has_success_mark = pages[-1].endswith(SUCCESS_MARK)
    pages = [_strip_wrappers(page) for page in pages]
    env_hooks = next((hooks for hooks in load_log_hooks() if hooks.recognises(pages[0])), None)
    turns = [
        _parse_turn(page, reply, env_hooks is not None) for page, reply in zip(pages, replies, strict=False)
    ]
    last_page = pages[-1] if len(pages) > len(replies) else ""

    # The done page prints the reward, so exclude it and all later pages from the turns.
    for step, turn in enumerate(turns):
        if _parse_printed_reward(turn.page) is not None:
            turns, last_page = turns[:step], turn.page
            break
    if env_hooks:
        env_hooks.annotate(turns, last_page)

    reward, success = _select_reward(chat, last_page, location), True if has_success_mark else chat.success
    if reward is not None:
        success = reward == 1
    done = success or (
        env_hooks and env_hooks.last_event and turns and turns[-1].event == env_hooks.last_event
    )
    task_lines = TASK.findall(pages[0])
    task = (
        query_hooks(lambda hooks: hooks.instruction(pages[0]))
        or (task_lines[-1] if task_lines else pages[0]).strip()
    )
    status: Status = "done" if done else "unknown"
    return Episode(
        chat.goal or default_goal, task, turns, status, reward, success, final_page=last_page or None
    )


def _split_exchanges(messages: list[Message], location: str) -> tuple[list[str], list[str]]:
    """Return (pages, replies). The last page may have no reply."""
    dialogue = [message for message in messages if message.role != "system"]
    if dialogue and messages[0].role == "system" and BRACKETED.fullmatch(dialogue[0].text.strip()):
        # World-model data: the user sends actions and the assistant returns observations.
        texts = [messages[0].text, *(message.text for message in dialogue)]
        return texts[::2], texts[1::2]

    pages: list[str] = []
    replies: list[Message] = []
    for message in dialogue:
        if message.role == "user" and len(pages) > len(replies):
            pages[-1] += f"\n{message.text}"
        elif message.role == "user":
            pages.append(message.text)
        elif len(pages) > len(replies):
            replies.append(message)
        else:
            number = next(number for number, other in enumerate(messages, 1) if other is message)
            raise InputError(f"{location}, message {number}: a reply with no observation before it")
    if replies and _is_acknowledgement(replies[0]):
        pages, replies = pages[1:], replies[1:]
    if not replies:
        raise InputError(f"{location}: the conversation has no observation with a reply")
    return pages, [reply.text for reply in replies]


def _is_acknowledgement(reply: Message) -> bool:
    """Return True if `reply` acknowledges the rules and has no action."""
    has_action = ACTION_LABEL.search(reply.text) or ACTION_TAG.search(reply.text) or "[" in reply.text
    return not has_action and (reply.loss is False or ACKNOWLEDGEMENT.match(reply.text) is not None)


def _strip_wrappers(page: str) -> str:
    """Remove the prefix, action list and success mark that a harness adds to `page`."""
    return re.sub(r"^Observation:\s", "", ACTION_LIST.sub("", page.removesuffix(SUCCESS_MARK)))


def _parse_turn(page: str, reply: str, is_known_env: bool) -> Turn:
    if tag := ACTION_TAG.search(reply):
        thought, action = reply[: tag.start()], tag[1]
    elif labels := list(ACTION_LABEL.finditer(reply)):
        thought, action = reply[: labels[-1].start()], reply[labels[-1].end() :]
    else:
        thought, _, action = reply.strip().rpartition("\n")
        # Without a label, only `verb[...]` (known environment) or a one-line reply (any other) is an action.
        if not (BRACKETED.fullmatch(action.strip()) if is_known_env else not thought):
            thought, action = "", ""
    action = action.strip().partition("\n")[0].strip()
    return Turn(page, action or None, THOUGHT_MARKERS.sub("", thought).strip() or None, reply)


def _parse_printed_reward(page: str) -> float | None:
    return query_hooks(lambda hooks: hooks.printed_reward(page))


def _select_reward(chat: Chat, last_page: str, location: str) -> float | None:
    # Word2World's `reward` is the 0 or 10 used for RL, and its `score` is the environment's env_hooks.
    candidates = [_parse_printed_reward(last_page), chat.score, chat.reward]
    rewards = [value for value in candidates if value is not None and value == value]  # pandas writes NaN
    reward = next((value for value in rewards if 0 <= value <= 1), None)
    if rewards and reward is None:
        raise InputError(f"{location}: the reward {rewards[0]:g} is not between 0 and 1; rescale it")
    return reward
