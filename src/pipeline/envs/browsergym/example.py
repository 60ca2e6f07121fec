"""The prompts' rules, and a worked example on an invented page."""

from pipeline.records import Episode, Turn

RULES = (
    "You use a web page, shown as a tree in which elements have an [id]. The actions are click('id'), "
    "fill('id', 'text'), select_option('id', 'option'), press('id', 'Enter') and hover('id')."
)
SITE_RULES = " There are also go_back(), send_msg_to_user('answer') and report_infeasible('reason')."

TASK = 'Sign "Oriel" up with reminders, and press Join.'
TREE = "RootWebArea 'Choir', focused\n\t[7] textbox 'Name'{}\n\t[9] checkbox 'Reminders', {}\n\t[11] button 'Join'"
SCRIPT = [
    (("", "checked='false'"), "The name goes into the textbox.", "fill('7', 'Oriel')"),
    ((" value='Oriel', focused", "checked='false'"), "Reminders is not checked yet.", "click('9')"),
    (
        (" value='Oriel'", "focused, checked='true'"),
        "The name is in and Reminders is checked.",
        "click('11')",
    ),
]


def format_page(task: str, tree: str) -> str:
    return f"Task: {task}\n{tree}"


def build_worked_example() -> Episode:
    turns = [
        Turn(format_page(TASK, TREE.format(*state)), action, thought, valid=True)
        for state, thought, action in SCRIPT
    ]
    return Episode("example", TASK, turns, "done", 1.0, True)
