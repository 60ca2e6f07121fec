"""WebShop's log readers. The exported names are the fields of `pipeline.importers.hooks.LogHooks`."""

from pipeline.envs.webshop.hooks.human_logs import read_rows
from pipeline.envs.webshop.hooks.logged_pages import annotate, instruction, printed_reward, recognises
from pipeline.envs.webshop.hooks.react_logs import read_text

__all__ = [
    "LAST_EVENT",
    "TEXT_FORMAT",
    "annotate",
    "instruction",
    "printed_reward",
    "read_rows",
    "read_text",
    "recognises",
]

LAST_EVENT = "buy"
TEXT_FORMAT = "a ReAct log (no line reads 'Action: reset')"
