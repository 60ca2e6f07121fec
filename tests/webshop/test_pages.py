import pytest

from pipeline.envs.webshop.compact import shorten_title
from tests.webshop.catalogues import SAMPLE_TASK, VIEWS, run_actions

HEADER = f"Instruction: [SEP] {SAMPLE_TASK} [SEP] Back to Search [SEP] "
OPEN_ACTIONS = ("search[rug]", "click[B0RUG]")


def test_text_pages(open_sample_env):
    env = open_sample_env()
    assert run_actions(env) == f"WebShop [SEP] Instruction: [SEP] {SAMPLE_TASK} [SEP] Search"
    assert run_actions(env, "search[rug]") == (
        HEADER + "Page 1 (Total results: 1) [SEP] Next > [SEP] B0RUG [SEP] Wool Rug [SEP] $12.0 to $15.5"
    )
    assert run_actions(env, *OPEN_ACTIONS) == HEADER + (
        "< Prev;size;5 | 6;large;large;color;café;red;no #2;reviews;Wool Rug;Price: $12.0 to $15.5;"
        "Rating: N.A.;Description;Features;Reviews;Buy Now"
    ).replace(";", " [SEP] ")
    assert run_actions(env, *OPEN_ACTIONS, "click[red]") == run_actions(env, *OPEN_ACTIONS)
    assert (
        run_actions(env, *OPEN_ACTIONS, "click[features]") == HEADER + "< Prev [SEP] Soft [SEP]  [SEP] Thick"
    )
    assert (
        run_actions(env, *OPEN_ACTIONS, "click[description]")
        == run_actions(env, *OPEN_ACTIONS, "click[reviews]")
        == HEADER + "< Prev"
    )
    assert (
        run_actions(env, "search[rug]", "click[next >]")
        == HEADER + "Page 2 (Total results: 1) [SEP] < Prev [SEP] Next >"
    )


def test_done_page_shows_the_purchase_and_the_reward(open_sample_env):
    page = run_actions(open_sample_env(), *OPEN_ACTIONS, "click[5 | 6]", "click[café]", "click[buy now]")
    assert 'asin [SEP] B0RUG [SEP] options [SEP] {"color": "caf\\u00e9", "size": "5 | 6"} [SEP] attrs' in page
    assert page.endswith("Your score (min 0.0, max 1.0) [SEP] 1.0 [SEP] Reward Details [SEP] None")


def test_rich_view_marks_selections_and_visits(open_sample_env):
    env = open_sample_env("text_rich")
    assert run_actions(env) == f"WebShop\nInstruction: \n{SAMPLE_TASK}\n[button] Search [button_]\n"
    page = run_actions(env, *OPEN_ACTIONS, "click[red]", "click[5 | 6]")
    assert page.startswith("You have clicked red.\nYou have clicked 5 | 6.\nInstruction:\n")
    assert "size\n  [clicked button] 5 | 6 [clicked button_]\n  [button] large [button_]\n" in page
    assert run_actions(env, *OPEN_ACTIONS, "click[café]") == run_actions(env, *OPEN_ACTIONS)
    visited = "[button_]\n\n[clicked button] B0RUG [clicked button_]\nWool Rug\n"
    assert visited in run_actions(env, *OPEN_ACTIONS, "search[rug]")
    assert visited not in run_actions(env, *OPEN_ACTIONS, "click[back to search]", "search[rug]")


@pytest.mark.parametrize(
    "action",
    [
        "click[search]",
        " click[red]",
        "Click[red]",
        "click[ red]",
        "click[[red]]",
        "click[]",
        "\nclick[red]",
        "click[next >]",
        "click[b0rug]",
        "",
    ],
)
def test_invalid_action_is_a_no_op(open_sample_env, action):
    env = open_sample_env()
    page = run_actions(env, *OPEN_ACTIONS)
    invalid_info = {"valid": False, "event": None, "subject": None, "rank": None}
    assert env.step(action) == (page, 0, False, False, invalid_info)


def test_step_info_and_admissible_actions(open_sample_env):
    env = open_sample_env()
    run_actions(env)
    assert (env.list_admissible_actions(), env.list_action_templates()) == ([], [("search[", "]")])
    steps = [
        ("search[Door MAT] and more\nclick[x]", "results", "search", "door mat", None),
        ("click[Next >]", "results", "paginate", None, None),
        ("click[b0mat11]", "product", "open", "B0MAT11", 12),
        ("click[< prev]", "results", "back", None, None),
        ("click[< prev]", "results", "paginate", None, None),
        ("search[rug]", "results", "search", "rug", None),
        ("click[B0RUG]", "product", "open", "B0RUG", 1),
        ("click[red]", "product", "option", "color", None),
        ("click[red]", "product", "option", "color", None),
        ("click[reviews]", "detail", "read", "B0RUG", None),
        ("click[< prev]", "product", "back", None, None),
        ("click[café]", "product", "option_change", "color", None),
    ]
    for action, *expected in steps:
        info = env.step(action)[4]
        assert [env.page_kind, info["event"], info["subject"], info["rank"]] == expected
    labels = "back to search;< prev;description;features;reviews;buy now;5 | 6;large;café;red;no #2"
    assert env.list_admissible_actions() == [f"click[{label}]" for label in labels.split(";")]


def test_selections_persist_across_detail_pages_but_not_results(open_sample_env):
    env = open_sample_env()
    run_actions(env, *OPEN_ACTIONS, "click[café]", "click[features]", "click[< prev]", "click[buy now]")
    assert env.outcome().details["option_hits"] == 1
    run_actions(env, *OPEN_ACTIONS, "click[café]", "click[< prev]", "click[b0rug]", "click[buy now]")
    assert env.outcome().details["option_hits"] == 0


def test_react_view(open_sample_env):
    env = open_sample_env("react")
    assert run_actions(env, "search[mat]").count("Door Mat") == 3
    assert "[Buy Now]" in run_actions(env, "search[mat]", "click[B0MAT09]")
    for action in ("search[rug]", "click[Next >]", "click[b0mat00]", "buy[it]"):
        assert run_actions(env, "search[mat]", action) == "Invalid action!"
    assert env.normalize_action("click[b0mat00] ") == "click[B0MAT00]"
    assert run_actions(env, "click[nothing]") == run_actions(env)
    assert (
        run_actions(env, *OPEN_ACTIONS, "click[Features]", "click[x]")
        == "\n[Back to Search] \n[< Prev] \n Soft  \n Thick "
    )
    assert "color [café][[red]][no #2]" in run_actions(
        env, *OPEN_ACTIONS, "click[red]", "click[Features]", "click[< Prev]"
    )
    assert run_actions(env, *OPEN_ACTIONS, "click[no #2]", "click[Buy Now]") == ""
    assert env.outcome().reward == 0


def test_compact_pages(open_sample_env):
    env = open_sample_env("compact")
    assert run_actions(env) == SAMPLE_TASK
    assert run_actions(env, "search[mat]") == "\n".join(f"{rank} door mat $6" for rank in range(1, 11))
    assert run_actions(env, "search[mat]", "click[next >]") == "Page 2\n1 door mat $6\n2 door mat $6"
    assert env.normalize_action("click[B0MAT11]") == "click[2]"
    assert env.step("click[3]")[0] == "Invalid action."
    assert env.step("click[2]")[4]["rank"] == 12
    assert run_actions(env, "search[mat]", "search[door]") == "Same results."
    assert run_actions(env, "search[mat]", "click[1]", "search[door]") == run_actions(env, "search[mat]")
    assert run_actions(env, "search[the]") == "No results."
    assert (
        run_actions(env, *OPEN_ACTIONS)
        == "wool rug $12-16\nsize: 5 | 6; large\ncolor: café; red; no #2; reviews"
    )
    assert env.step("click[red]")[0] == "Chose color."


def test_shorten_title_drops_brand_numbers_and_duplicates_first():
    assert (
        shorten_title("ACME Men's 2-Pack of Wool Socks, Wool Blend, Warm (XL)", 5)
        == "men's pack wool socks blend"
    )
    assert shorten_title("ACME 2 Socks", 5) == "acme 2 socks"


@pytest.mark.parametrize("view", VIEWS)
def test_worked_example_is_a_full_purchase_in_the_view(open_sample_env, view):
    example = open_sample_env(view).build_worked_example()
    assert [turn.event for turn in example.turns] == ["search", "open", "option", "option", "option", "buy"]
    assert example.reward == 1
    assert example.task in example.turns[0].page
    assert example.turns[1].action == {"compact": "click[2]", "react": "click[X0EXAMPLE2]"}.get(
        view, "click[x0example2]"
    )


@pytest.mark.parametrize("option_clicks", ["line", "shown", "hidden"])
def test_option_clicks_setting_selects_compact_response(open_sample_env, option_clicks):
    env, open_actions = open_sample_env("compact", option_clicks=option_clicks), ["search[rug]", "click[1]"]
    page = run_actions(env, *open_actions)
    expected = {"line": "Chose color.", "shown": f"{page}\nChosen: red", "hidden": page}
    assert run_actions(env, *open_actions, "click[red]") == expected[option_clicks]
