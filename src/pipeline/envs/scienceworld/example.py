"""The worked example for prompts: an invented task and rooms, in the format of the simulator."""

from pipeline.envs.games import build_example_episode
from pipeline.records import Episode

TASK = "Your task is to find a musical instrument. First, focus on it. Then, move it to the tin in the attic."


def _describe_room(name: str, objects: list[str], door: str) -> str:
    listing = "".join(f"\n\t{item}" for item in ["the agent", *objects])
    return f"This room is called the {name}. In it, you see: {listing}\nYou also see:\n\tA door to the {door}"


SCRIPT = [
    (
        f"{TASK}\n{_describe_room('landing', ['a broom'], 'attic (that is closed)')}",
        "A broom is no instrument, and the attic's door is closed.",
        "open door to attic",
    ),
    ("The door is now open.", "Now I can go in.", "go to attic"),
    ("You move to the attic.", "I need to see what is here.", "look around"),
    (
        _describe_room("attic", ["a hat", "a flute", "a tin (containing nothing)"], "landing (that is open)"),
        "The flute is an instrument, and I must focus on it first.",
        "focus on flute",
    ),
    ("You focus on the flute.", "The tin is in this room, so I can finish.", "move flute to tin"),
]


def build_worked_example() -> Episode:
    return build_example_episode(TASK, SCRIPT)
