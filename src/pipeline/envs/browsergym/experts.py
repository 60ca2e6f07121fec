"""Scripted experts for some MiniWoB tasks. They read only the instruction and the first observation."""

import re
from collections.abc import Callable, Iterable, Iterator

from pipeline.envs.browsergym.actions import Element, format_action

type Page = list[Element]


def _extract_quotes(task: str) -> list[str]:
    return re.findall(r'"(.*?)"', task)


def _click_element(page: Page, role: str, name: str) -> str:
    return format_action(
        "click", next(element.id for element in page if (element.role, element.name) == (role, name))
    )


def _list_field_ids(page: Page) -> list[str]:
    return [element.id for element in page if element.editable]


def _submit_form(page: Page, values: list[str], button: str) -> Iterator[str]:
    for field_id, value in zip(_list_field_ids(page), values, strict=True):
        yield format_action("fill", field_id, value)
    yield _click_element(page, "button", button)


def _check_options(task: str, page: Page, role: str) -> Iterator[str]:
    names = task.removeprefix("Select ").removesuffix(" and click Submit.")
    for name in [] if names == "nothing" else names.split(", "):
        yield _click_element(page, role, name)
    yield _click_element(page, "button", "Submit")


def _select_from_list(task: str, page: Page) -> Iterator[str]:
    name = task.removeprefix("Select ").removesuffix(" from the list and click Submit.")
    yield format_action("select_option", next(element.menu_id for element in page if element.menu_id), name)
    yield _click_element(page, "button", "Submit")


EXPERTS: dict[str, Callable[[str, Page], Iterable[str]]] = {
    "miniwob.click-button": lambda task, page: [_click_element(page, "button", _extract_quotes(task)[0])],
    "miniwob.click-link": lambda task, page: [_click_element(page, "generic", _extract_quotes(task)[0])],
    "miniwob.click-dialog": lambda task, page: [_click_element(page, "button", "Close")],
    "miniwob.click-checkboxes": lambda task, page: _check_options(task, page, "checkbox"),
    "miniwob.click-option": lambda task, page: _check_options(task, page, "radio"),
    "miniwob.choose-list": _select_from_list,
    "miniwob.focus-text": lambda task, page: [format_action("click", _list_field_ids(page)[0])],
    "miniwob.enter-text": lambda task, page: _submit_form(page, _extract_quotes(task), "Submit"),
    "miniwob.enter-password": lambda task, page: _submit_form(page, _extract_quotes(task) * 2, "Submit"),
    "miniwob.login-user": lambda task, page: _submit_form(page, _extract_quotes(task), "Login"),
}
