"""The worked example for prompts: an invented task and room, in the format of the games."""

from pipeline.envs.games import build_example_episode
from pipeline.records import Episode

TASK = "Your task is to: put a clean whisk in drawer."
ROOM = (
    "You are in the middle of a room. Looking quickly around you, you see a countertop 1, a drawer 1, "
    "a shelf 1, and a sinkbasin 1."
)
SCRIPT = [
    (f"{ROOM}\n\n{TASK}", "I need a whisk first. It may be on the shelf or the countertop.", "go to shelf 1"),
    (
        "On the shelf 1, you see a jar 1.",
        "There is no whisk here, so I try the countertop.",
        "go to countertop 1",
    ),
    ("On the countertop 1, you see a whisk 1.", "Here is a whisk.", "take whisk 1 from countertop 1"),
    (
        "You pick up the whisk 1 from the countertop 1.",
        "It must be clean, which takes a sink.",
        "go to sinkbasin 1",
    ),
    ("On the sinkbasin 1, you see nothing.", "I can wash it here.", "clean whisk 1 with sinkbasin 1"),
    ("You clean the whisk 1 using the sinkbasin 1.", "Now it belongs in the drawer.", "go to drawer 1"),
    ("The drawer 1 is closed.", "I must open it first.", "open drawer 1"),
]
LAST_TURN = (
    "You open the drawer 1. The drawer 1 is open. In it, you see nothing.",
    "The clean whisk can go in.",
)


def build_worked_example(put_template: str) -> Episode:
    return build_example_episode(
        TASK, [*SCRIPT, (*LAST_TURN, put_template.format(o="whisk 1", r="drawer 1"))]
    )
