"""Reads a page's accessibility tree as text, and as the elements that actions can target."""

import re
from typing import Any

from browsergym.core import observation
from browsergym.utils.obs import IGNORED_AXTREE_PROPERTIES, flatten_axtree_to_str
from playwright.sync_api import Page

from pipeline.envs.browsergym.actions import Element

type Node = dict[str, Any]
ELEMENT_ID_PATTERN = re.compile(r"^\t*\[(\w+)\] ", re.MULTILINE)


def _get_value(node: Node, key: str) -> str:
    return str(node.get(key, {}).get("value", "")).strip()


def _mark_if_clickable(node: Node, nodes: dict[str, Node], dom_properties: dict[str, Any]) -> None:
    """Pages build links and icons from plain spans, whose ids the flattened tree would omit."""
    if _get_value(node, "role") == "generic" and dom_properties.get(node.get("browsergym_id", ""), {}).get(
        "clickable"
    ):
        node.setdefault("properties", []).append({"name": "clickable", "value": {"value": True}})
        texts = (_get_value(nodes[child], "name") for child in node["childIds"] if child in nodes)
        node["name"] = {"value": _get_value(node, "name") or " ".join(filter(None, texts))}


def _build_element(node: Node, nodes: dict[str, Node]) -> Element:
    flags = {entry["name"] for entry in node.get("properties", []) if entry["value"].get("value")}
    role, menu_id = _get_value(node, "role"), None
    if role == "option":
        parent = nodes.get(node.get("parentId", ""), {})
        if _get_value(parent, "role") == "MenuListPopup":
            menu_id = nodes[parent["parentId"]].get("browsergym_id")
    return Element(
        node["browsergym_id"],
        role,
        _get_value(node, "name"),
        clickable="clickable" in flags or role == "option",
        editable="editable" in flags and "focusable" in flags and "readonly" not in flags,
        disabled="disabled" in flags,
        menu_id=menu_id,
    )


def read_axtree(page: Page, with_urls: bool) -> tuple[str, dict[str, Element]]:
    observation._pre_extract(page, tags_to_mark="standard_html", lenient=True)
    dom_properties = observation.extract_dom_extra_properties(
        observation.extract_dom_snapshot(page), scale_factor=1
    )
    tree = observation.extract_merged_axtree(page)
    observation._post_extract(page)
    nodes = {node["nodeId"]: node for node in tree["nodes"]}
    for node in nodes.values():
        _mark_if_clickable(node, nodes, dom_properties)
    text = flatten_axtree_to_str(
        tree,
        ignored_roles=["LineBreak", "InlineTextBox"],
        ignored_properties=[*IGNORED_AXTREE_PROPERTIES, *([] if with_urls else ["url"])],
    )
    nodes_by_element_id = {node["browsergym_id"]: node for node in nodes.values() if "browsergym_id" in node}
    return text, {
        element_id: _build_element(nodes_by_element_id[element_id], nodes)
        for element_id in ELEMENT_ID_PATTERN.findall(text)
    }
