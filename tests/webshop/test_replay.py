"""Compares rendered pages with logs of the original servers."""

import json
import re
from collections import Counter

from pipeline.envs.webshop import site
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.views import ReactView

ASIN = re.compile(r"\[SEP\] ([0-9B][0-9A-Z]{9}) \[SEP\]")
RESULT = re.compile(r"\n\[([0-9B][0-9A-Z]{9})\] \n(.*) \n(\$.*) ")


def read_agenttraj(directory):
    for entry in json.loads((directory / "agenttraj_500.json").read_text()):
        texts = [message["value"] for message in entry["conversations"][2:]]
        actions = [reply.rpartition("Action:")[2].strip() for reply in texts[1::2]]
        yield entry["item_id"], texts[0].split(" [SEP] ")[2], texts[::2], actions


def test_agenttraj_pages_match_byte_for_byte(open_real_env, real_data_directory):
    env, total_counts, match_counts, same_products_count = open_real_env(), Counter(), Counter(), 0
    for goal, task, pages, actions in read_agenttraj(real_data_directory):
        page, _ = env.reset(options={"goal": goal, "task": task})
        for logged_page, action in zip(pages, actions, strict=True):
            total_counts[env.page_kind] += 1
            match_counts[env.page_kind] += page == logged_page
            if env.page_kind == "results":
                assert ASIN.findall(logged_page)
                same_products_count += set(ASIN.findall(page)) == set(ASIN.findall(logged_page))
            page = env.step(action)[0]
    assert match_counts.total() >= 0.97 * total_counts.total()
    assert match_counts["product"] == total_counts["product"] > 1000
    assert same_products_count >= 0.99 * total_counts["results"]
    assert match_counts["results"] >= 0.99 * total_counts["results"], (
        "the order depends on the analyser and lossy lengths"
    )


def test_agenttraj_replays_in_the_compact_view_to_the_same_rewards(open_real_env, real_data_directory):
    text_env, compact_env = open_real_env(), open_real_env("compact")
    for _, task, _, actions in read_agenttraj(real_data_directory):
        for env in (text_env, compact_env):
            env.reset(options={"goal": env.goal_for(task), "task": task})
            assert all(env.step(env.normalize_action(action))[4]["valid"] for action in actions)
        assert compact_env.outcome() == text_env.outcome()
        assert compact_env.page_kind == "done"


def read_react_episodes(directory):
    log = re.sub(r".*DeprecationWarning.*\n.*\n", "", (directory / "react_notebook_output.log").read_text())
    for episode in log.split("\n-----------------\n"):
        steps = re.findall(r"Action: (.*)\nObservation: ((?s:.*?))\n\n(?=Action: |\d+ [\d.]+ )", episode)
        if steps:
            yield steps


def parse_logged_listing(page, steps):
    """The log is of the full catalogue, so products are rebuilt from what their pages show."""
    products = []
    for asin, title, tag in RESULT.findall(page):
        item = next(
            (
                observation
                for action, observation in steps
                if action == f"click[{asin}]" and "[Buy Now]" in observation
            ),
            "",
        )
        groups = re.findall(r"^([^\[\n]+) \[(.*)\]$", item.partition(f"\n{title} \n")[0], re.MULTILINE)
        prices = [float(price) for price in re.findall(r"[\d.]+", tag)]
        products.append(
            Product(
                asin,
                title,
                prices,
                prices[0],
                {option_name: values.split("][") for option_name, values in groups},
            )
        )
    return site.Listing("", 1, int(re.search(r"Total results: (\d+)", page)[1]), tuple(products))


def test_react_view_matches_notebook_log(real_data_directory):
    view, total_counts, mismatched_actions = ReactView(), Counter(), []
    for steps in read_react_episodes(real_data_directory):
        state, task = site.State(), steps[0][1].split("\n")[3][:-1]
        assert view.render_first_page(task) == steps[0][1]
        for action, logged_page in steps[1:]:
            command = view.parse_action(state, action)
            if command is None:
                page = view.render_invalid_action(state, action, task)
            else:
                listing = (
                    parse_logged_listing(logged_page, steps)
                    if "Total results" in logged_page
                    else state.listing
                )
                previous_state, state = (
                    state,
                    site.apply_command(state, command, lambda *_, listing=listing: listing),
                )
                if state.kind == "detail":
                    continue  # the log has no other source for a detail page's text
                if state.kind == "done":
                    page = view.render_receipt(state, float(logged_page.rpartition(" ")[2] or 0))
                else:
                    page = view.render_response(previous_state, command, state, task)
            total_counts[command and command.event] += 1
            if page != logged_page:
                mismatched_actions.append(action)
                break
    assert (
        min(total_counts[event] for event in (None, "search", "open", "option", "think", "back", "buy")) >= 20
    )
    # A # in a query also truncated the notebook's URL. Here it is an ordinary character.
    assert [
        action for action in mismatched_actions if not (action.startswith("search[") and "#" in action)
    ] == []
