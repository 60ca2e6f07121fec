import json
from collections import Counter
from pathlib import Path

import pytest

from pipeline.importers import read_episodes
from tests.importers import samples
from tests.importers.samples import DONE, SEARCH, STEPS, TASK, THOUGHT, make_chat

REAL_LOGS = Path(__file__).parents[3] / "shared" / "data" / "webshop"
requires_real_logs = pytest.mark.skipif(not REAL_LOGS.exists(), reason="needs the real WebShop logs")
MESSAGES = {"keys": ("role", "content"), "roles": ("user", "assistant")}
PAGE_WITH_ACTION_LIST = (
    "{}\n\nYour admissible actions of the current situation are: \n[\n'click[next >]',\n]."
)


@pytest.fixture
def read_log(tmp_path):
    def write_and_read(content):
        path = tmp_path / "log.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return read_episodes(path)

    return write_and_read


def list_steps(episode):
    return [
        (turn.page, turn.action, turn.page_kind, turn.valid, turn.event, turn.subject, turn.rank)
        for turn in episode.turns
    ]


@pytest.mark.parametrize(
    ("row", "goal", "reward"),
    [
        pytest.param(samples.AGENTTRAJ, "webshop_7", None, id="agenttraj"),
        pytest.param(
            {
                "id": 7,
                "reward": 1,
                "conversations": make_chat(page="Observation:\n{}", reply="Thought: {}\nAction: {}"),
            },
            "7",
            1,
            id="eto",
        ),
        pytest.param(
            {
                "item_id": 7,
                "reward": 0,
                "score": 0.75,
                "conversations": make_chat(**MESSAGES, page=PAGE_WITH_ACTION_LIST),
            },
            "7",
            0.75,
            id="word2world",
        ),
        pytest.param(
            {
                "messages": [
                    {"role": "system", "content": "You shop."},
                    *make_chat(**MESSAGES, reply="<think>{}</think><action>{}</action>", end=[DONE])[2:],
                ]
            },
            "log_0",
            0.75,
            id="messages",
        ),
        pytest.param(
            {"conversations": make_chat(end=[DONE, "Action: search[more]"])},
            "log_0",
            0.75,
            id="turns after the done page",
        ),
    ],
)
def test_chat_formats_parse_to_equal_steps(read_log, row, goal, reward):
    (episode,) = read_log([row])
    assert (episode.goal, episode.task, episode.reward, episode.status) == (goal, TASK, reward, "done")
    assert list_steps(episode) == STEPS
    assert {turn.thought for turn in episode.turns} == {THOUGHT}


def test_world_model_data_has_swapped_roles(read_log):
    messages = [{"role": "system", "content": SEARCH}]
    for (_, action, *_), (page, *_) in zip(STEPS, [*STEPS[1:], ["Thank you [SUCCESS]"]], strict=True):
        messages += [{"role": "user", "content": action}, {"role": "assistant", "content": page}]
    (episode,) = read_log({"messages": messages})
    assert (list_steps(episode), episode.success, episode.reward) == (STEPS, True, None)


def test_unparseable_reply_is_protocol_error(read_log):
    texts = [SEARCH, "I would rather not.", SEARCH, "Action: fly[away]"]
    (episode,) = read_log({"conversations": make_chat(end=texts)[-4:]})
    assert [(turn.action, turn.valid) for turn in episode.turns] == [(None, None), ("fly[away]", False)]
    assert (episode.status, episode.reward) == ("unknown", None)


def test_other_environment_chat_has_no_webshop_events(read_log):
    texts = [
        "You are in a room.\nYour task is to: open the box.",
        "go to box 1",
        "A box.",
        "Thought: Now.\nAction: open it",
    ]
    (episode,) = read_log({"conversations": make_chat(end=texts)[-4:]})
    assert episode.task == "open the box."
    assert [step[1:4] for step in list_steps(episode)] == [
        ("go to box 1", None, None),
        ("open it", None, None),
    ]


def test_text_rich_view_gives_option_names(read_log):
    def render_page(color_button):
        buttons = ["Back to Search", "< Prev"]
        lines = ["Instruction:", TASK, *(f"[button] {name} [button_]" for name in buttons), "color"]
        lines += [
            color_button,
            "  [button] blue [button_]",
            "Mug",
            "Price: $5.0",
            "[button] Buy Now [button_]",
        ]
        return "\n".join(lines) + "\n"

    texts = [
        render_page("  [button] red [button_]"),
        "click[red]",
        render_page("  [clicked button] red [clicked button_]"),
        "click[blue]",
    ]
    (episode,) = read_log({"conversations": make_chat(end=texts)[-4:]})
    assert [(turn.event, turn.subject) for turn in episode.turns] == [
        ("option", "color"),
        ("option_change", "color"),
    ]


def test_react_log_is_parsed(read_log):
    (episode,) = read_log(samples.REACT)
    assert (episode.goal, episode.task, episode.reward, episode.status) == ("fixed_4", TASK, 0.75, "done")
    assert [step[2:] for step in list_steps(episode)] == [
        ("search", True, "search", "red mug", None),
        ("results", False, None, None, None),
        ("results", True, "open", "B000000009", None),
        ("product", None, "think", None, None),
        ("product", True, "option", "color", None),
        ("product", True, "option", "size", None),
        ("product", True, "option_change", "color", None),
        ("product", True, "buy", None, None),
    ]


@pytest.mark.parametrize(
    ("tally", "status", "reward"),
    [("1 0.0 0.0 0.0\n", "step_limit", 0), ("1 0.0 0.0 1.0\n", "error", None), ("", "unknown", None)],
)
def test_react_episode_without_purchase(read_log, tally, status, reward):
    (episode,) = read_log(samples.REACT.partition("Action: click[Buy Now]")[0] + tally)
    assert (episode.status, episode.reward) == (status, reward)


def test_human_log_with_reloads_and_abandoned_episode(read_log):
    events = samples.make_human_log()
    bought, abandoned = read_log("\n".join(map(json.dumps, [*events, events[-1], *events[:2]])))
    assert [(turn.action, turn.event, turn.rank) for turn in bought.turns] == [
        ("search[red mug]", "search", None),
        ("click[next >]", "paginate", None),
        ("click[b12]", "open", 12),
        ("click[features]", "read", None),
        ("click[< prev]", "back", None),
        ("click[blue]", "option", None),
        ("click[red]", "option_change", None),
        ("click[buy now]", "buy", None),
    ]
    assert (bought.task, bought.reward, bought.details["attribute_hits"]) == (TASK, 0.75, 1)
    assert (abandoned.status, abandoned.reward, len(abandoned.turns)) == ("unknown", None, 1)


@requires_real_logs
def test_react_notebook_totals_are_reproduced():
    episodes = read_episodes(REAL_LOGS / "react_notebook_output.log")
    score, sr, _ = map(float, (REAL_LOGS / "react_notebook_output.log").read_text().split()[-3:])
    assert len(episodes) == 500
    assert sum(episode.reward for episode in episodes) / 500 == pytest.approx(score)
    assert sum(episode.success for episode in episodes) / 500 == sr
    refusals = (REAL_LOGS / "react_notebook_output.log").read_text().count("Observation: Invalid action!")
    assert sum(turn.valid is False for episode in episodes for turn in episode.turns) == refusals


@requires_real_logs
def test_agenttraj_is_read_completely():
    episodes = read_episodes(REAL_LOGS / "agenttraj_500.json")
    events = Counter(turn.event for episode in episodes for turn in episode.turns)
    assert events == {"search": 500, "paginate": 5, "open": 500, "option": 1034, "buy": 500}
    assert all(episode.task.startswith("Find me") and episode.reward is None for episode in episodes)
    assert all(turn.thought for episode in episodes for turn in episode.turns)


@requires_real_logs
def test_human_log_reward_matches_its_components():
    episodes = read_episodes(REAL_LOGS / "human_logs")
    assert len(episodes) == 5
    for episode in episodes:
        details = episode.details
        hits = details["attribute_hits"] + details["option_hits"] + details["price_ok"]
        assert episode.reward == pytest.approx(
            details["type"] * hits / (details["attributes"] + details["options"] + 1)
        )
