"""A small catalogue with edge cases, and helpers that run episodes."""

import json
import random
from pathlib import Path

from pipeline.envs.webshop import SETTINGS

REAL_DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared/data/webshop"
VIEWS = ["text", "text_rich", "react", "compact"]
SAMPLE_TASK = "Find me a wool rug with color: café, and size: 5 | 6, and price lower than 40.00 dollars"


def build_raw_product(asin, name, pricing="$5.50", options=None, **fields):
    groups = {
        option_name: values and [{"value": value} for value in values]
        for option_name, values in (options or {}).items()
    }
    return {
        "asin": asin,
        "name": name,
        "pricing": pricing,
        "customization_options": groups or "",
        "full_description": "",
        "small_description": [""],
        "category": "garden",
        "query": " Rugs ",
        "product_category": "Home",
    } | fields


def build_sample_products():
    options = {"Size": [" 5/6", "Large", "Large"], "Color": ["Café", "Red", "No #2", "Reviews"], "Fit": None}
    rug = build_raw_product(
        "B0RUG", "Wool Rug", "$12.00 - $15.50", options, small_description=["Soft ", "", "Thick"]
    )
    return [rug] + [
        build_raw_product(f"B0MAT{index:02d}", "Door Mat", query="mats") for index in reversed(range(12))
    ]


def write_sample_catalogue(directory: Path, products=None, **text_options) -> Path:
    products = products or build_sample_products()
    attributes = {
        product["asin"]: {
            "attributes": ["wool"],
            "instruction": "Find me a wool rug" if index == 0 else f"Find me mat {index}",
            "instruction_attributes": ["wool"],
        }
        for index, product in enumerate(products)
    }
    directory.mkdir(parents=True, exist_ok=True)
    files = SETTINGS().locate_files(directory)
    for role, content in {"products": products, "attributes": attributes}.items():
        text = json.dumps(content, indent=1, ensure_ascii=False)
        files[role].write_text(text, **{"encoding": "utf-8"} | text_options)
    return directory


def run_actions(env, *actions, task=SAMPLE_TASK):
    """Reset to `task`, run `actions`, and return the last observation."""
    page, _ = env.reset(options={"goal": env.goal_for(task), "task": task})
    for action in actions:
        page = env.step(action)[0]
    return page


def run_expert(env, goal, seed=0):
    """Return the expert's steps as (action, observation, info)."""
    env.reset(options={"goal": goal})
    steps = []
    for action in env.generate_expert_actions(random.Random(seed)):
        page, _, _, _, info = env.step(action)
        steps.append((action, page, info))
    return steps
