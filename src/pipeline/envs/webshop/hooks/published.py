"""Figures that the methods' authors report, in percent. They are references, never results of ours."""

from typing import Any

BRIEF_SR = {
    "act": "43 (9B), 50 (27B)",
    "react": "10 (9B), 22 (27B)",
    "et": "36 (9B), 39 (27B)",
    "chat_act": "57 (9B)",
    "chat_react": "51 (9B)",
}
REACT_SR = {"act": "30", "react": "40"}
REACT_SETTINGS = (
    "The published columns are their authors' figures. The Experience Tuning brief ran Qwen3.5-9B and"
    " Qwen3.6-27B (4-bit) with LoRA rank 256 on 100 goals of Word2World's WebShop setting, and gives no"
    " intervals. The ReAct paper ran PaLM-540B on the full catalogue of 1.18 million products with goals"
    " written by people. Models, goals and pages differ from those here, so compare the order of the methods,"
    " not the levels."
)
THINK_TRAP = {"react": "87 of 100 (9B)"}

# By the method that GRPO starts from, where it follows one.
EARLY_EXPERIENCE_SR = {
    "il": "41.8, 51.6, 47.3",
    "iwm": "60.2, 56.2, 58.6",
    "sr": "52.7, 62.2, 58.2",
    "star": "25.0 (8B)",
    "il+long_cot": "0.0 (8B)",
    "il+grpo": "82.0, 84.4, 80.5",
    "iwm+grpo": "92.2, 91.4, 91.4",
    "sr+grpo": "89.8, 89.8, 89.8",
}
EARLY_EXPERIENCE_SETTING = (
    "The published column holds the authors' WebShop figures (arXiv 2510.08558) for Llama-3.2-3B,"
    " Qwen2.5-7B and Llama-3.1-8B, trained on 1,571 human trajectories. Their split does not hold goals out,"
    " they give no intervals, and their later run of the 7B model gave 39.1, 48.4 and 55.5 for il, iwm and"
    " sr."
)

MODES = ["frozen", "everything", "reward_gated", "hybrid"]
LIFETIMES: dict[str, list[float]] = {
    "Published score": [62.3, 73.9, 73.8, 74.0],
    "Published first third": [65.8, 66.1, 75.0, 70.9],
    "Published last third": [59.2, 80.0, 70.6, 75.3],
    "Published SR": [36, 40, 43, 46],
}
LIFETIME_SETTING = (
    "Published by the authors of the Experience Tuning brief, not measured here: Qwen3.5-9B, 100 episodes of"
    " Word2World's WebShop setting, one goal order, no intervals. Contextual Experience Replay has no"
    " published WebShop result."
)

PUBLISHED: dict[str, dict[str, dict[str, Any]]] = {
    "reasoning": {"Published SR: the brief": BRIEF_SR, "Published SR: ReAct paper": REACT_SR},
    "loops": {"Published: the brief": THINK_TRAP},
    "early_experience": {"Published SR (3B, 7B, 8B)": EARLY_EXPERIENCE_SR},
    "lifetimes": {heading: dict(zip(MODES, row, strict=True)) for heading, row in LIFETIMES.items()},
}
PUBLISHED_NOTES = {
    "reasoning": REACT_SETTINGS,
    "early_experience": EARLY_EXPERIENCE_SETTING,
    "lifetimes": LIFETIME_SETTING,
}
