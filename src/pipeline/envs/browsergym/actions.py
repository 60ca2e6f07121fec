"""Actions have the syntax of BrowserGym's Python calls, but are parsed and never executed as code."""

from typing import NamedTuple

from pipeline.envs.base import ActionTemplate
from pipeline.envs.calls import parse_call

# The argument count of each verb. An element verb's first argument is the element id.
ELEMENT_VERBS = {"click": 1, "hover": 1, "fill": 2, "select_option": 2, "press": 2}
SITE_VERBS = {"go_back": 0, "send_msg_to_user": 1, "report_infeasible": 1}
# No keyboard shortcuts: episodes share the clipboard.
ALLOWED_KEYS = {
    "Enter",
    "Tab",
    "Escape",
    "Backspace",
    "Space",
    "ArrowUp",
    "ArrowDown",
    "ArrowLeft",
    "ArrowRight",
}
CLICKABLE_ROLES = {
    "button",
    "link",
    "checkbox",
    "radio",
    "tab",
    "menuitem",
    "switch",
    "treeitem",
    "textbox",
    "searchbox",
}


class BrowserAction(NamedTuple):
    verb: str
    arguments: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.verb}({', '.join(map(repr, self.arguments))})"


class Element(NamedTuple):
    """A node of the accessibility tree whose id appears in the observation."""

    id: str
    role: str
    name: str
    clickable: bool = False  # has a click listener, regardless of `role`
    editable: bool = False
    disabled: bool = False
    menu_id: str | None = None  # for an option, the id of its drop-down list


def format_action(verb: str, *arguments: str) -> str:
    return str(BrowserAction(verb, arguments))


def parse_action(text: str, verbs: dict[str, int]) -> BrowserAction | None:
    """Return None unless `text` calls one of `verbs` with positional string or integer arguments."""
    call = parse_call(text)
    if (
        call
        and not call.kwargs
        and verbs.get(call.name) == len(call.args)
        and all(map(_is_valid_argument, call.args))
    ):
        return BrowserAction(call.name, tuple(map(str, call.args)))
    return None


def _is_valid_argument(value: object) -> bool:
    if isinstance(value, str):
        return not any("\ud800" <= character <= "\udfff" for character in value)
    return type(value) is int and 0 <= value < 10**18


def is_applicable(action: BrowserAction, elements: dict[str, Element]) -> bool:
    """Return whether the target element supports `action`. Otherwise Playwright would wait until its timeout."""
    if action.verb in SITE_VERBS:
        return True
    element, text = elements.get(action.arguments[0]), action.arguments[-1]
    if element is None or element.disabled:
        return False
    match action.verb:
        case "fill":
            return element.editable
        case "press":
            return text in ALLOWED_KEYS
        case "select_option":
            return any((option.menu_id, option.name) == (element.id, text) for option in elements.values())
    return element.menu_id is None


def list_element_actions(elements: dict[str, Element]) -> list[str]:
    candidates = (
        BrowserAction("select_option", (element.menu_id, element.name))
        if element.menu_id
        else BrowserAction("click", (element.id,))
        for element in elements.values()
        if not element.disabled and (element.menu_id or element.clickable or element.role in CLICKABLE_ROLES)
    )
    return list(dict.fromkeys(str(action) for action in candidates if is_applicable(action, elements)))


def list_fill_templates(elements: dict[str, Element]) -> list[ActionTemplate]:
    return [
        ActionTemplate(f"fill({element.id!r}, '", "')")
        for element in elements.values()
        if element.editable and not element.disabled
    ]
