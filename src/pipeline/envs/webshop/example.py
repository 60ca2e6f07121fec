"""The one-shot example for prompts: an episode in an invented catalogue, rendered by the given view."""

from pipeline.envs.webshop import site
from pipeline.envs.webshop.goals import Goal
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.reward import compute_score
from pipeline.envs.webshop.site import Listing, State
from pipeline.envs.webshop.views import TextView
from pipeline.records import Episode, Turn

TASK = (
    "Find me a nylon kite with color: green, and size: large, and count: 2, "
    "and price lower than 30.00 dollars"
)
QUERY = "nylon kite green large 2"
OPTIONS = {"color": ["red", "green"], "size": ["small", "large"], "count": ["1", "2"]}
PRODUCTS = (
    Product("X0EXAMPLE1", "Nylon Stunt Kite", [48.0], 48.0),
    Product("X0EXAMPLE2", "Nylon Delta Kite", [19.0], 19.0, OPTIONS, nouns=["kite"]),
    Product("X0EXAMPLE3", "Kite String", [6.0], 6.0),
)
GOAL = Goal(TASK, PRODUCTS[1], ["nylon"], ("green", "large", "2"), tuple(OPTIONS), 30)
SCRIPT = [
    ("I will search for the kite and its options.", f"search[{QUERY}]"),
    ("The first kite costs over 30 dollars, but the second is nylon and cheap enough.", "click[X0EXAMPLE2]"),
    ("The color must be green, which is offered.", "click[green]"),
    ("The size must be large.", "click[large]"),
    ("The count must be 2.", "click[2]"),
    ("Color, size, count and price all fit.", "click[Buy Now]"),
]


def build_worked_example(view: TextView) -> Episode:
    state, page, turns = State(), view.render_first_page(TASK), []
    for thought, action in SCRIPT:
        command = view.parse_action(state, action)
        assert command is not None
        turns.append(
            Turn(
                page,
                view.format_action(command),
                thought,
                valid=True,
                subject=command.subject,
                rank=command.rank,
                page_kind=state.kind,
                event=command.event,
            )
        )
        previous_state, state = (
            state,
            site.apply_command(
                state,
                command,
                lambda query, page_number: Listing(query, page_number, len(PRODUCTS), PRODUCTS),
            ),
        )
        if state.kind != "done":
            page = view.render_response(previous_state, command, state, TASK)
    reward = compute_score(GOAL, state.product, state.selected_values).reward
    return Episode("example", TASK, turns, "done", reward, reward == 1)
