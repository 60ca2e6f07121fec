"""Synthetic episodes and cells with known properties."""

import random
from dataclasses import replace
from pathlib import Path

from pipeline import tables
from pipeline.records import Episode, Memory, Provenance, ResultFiles, Turn, Update

# Text that a product's title or a model's reply might contain, and that reports must escape.
MARKUP = '</pre></script><img src="x.png" class="injected" onerror="document.title=1"> & <b class="injected">'
FORMULA = "=SUM(1,2)"
WORDS = "red cotton shirt lamp oak desk mint tea wool sock steel mug long short soft large".split()  # noqa: SIM905
TASK_LABELS = {"split": "test", "view": "compact", "generated": True, "data_checksum": "d41d8c"}


def make_turn(kind, action, event=None, subject=None, rank=None, tokens=5, page="a page", thought=None):
    valid = None if action is None or event == "think" else event is not None
    return Turn(page, action, thought, action or FORMULA, kind, valid, event, subject, rank, 100, tokens)


def make_episode(goal, reward, turns=None, status="done", **fields):
    turns = [make_turn("product", "click[buy now]", "buy")] if turns is None else turns
    success = None if reward is None else reward == 1
    return Episode(str(goal), f"task {goal}", turns, status, reward, success, **fields)


def make_purchase_details(**overrides):
    details = {"type": 1, "attribute_hits": 2, "attributes": 2, "option_hits": 1, "options": 1, "price_ok": 1}
    return details | {"exact": 0, "target_bought": 0, "best_reward": 1} | overrides


def simulate_shopper(goal, skill, rng, **fields):
    """Return an episode. Two goals share a product, and products differ in difficulty."""
    product = goal // 2
    product_rng = random.Random(product)
    query, listing = " ".join(product_rng.choices(WORDS, k=4)), " ".join(product_rng.choices(WORDS, k=150))
    search = make_turn(
        "search", f"search[{query}]", "search", query, tokens=rng.randint(8, 30), thought=MARKUP
    )
    fields |= {"group": f"p{product}", "template": f"t{product % 12}"}
    performance = skill + product_rng.uniform(-0.3, 0.3) + rng.uniform(-0.3, 0.3)
    if performance < 0.1:
        turns = [search, make_turn("results", None), *[make_turn("results", search.action)] * 4]
        return make_episode(f"goal_{goal}", 0.0, turns, "step_limit", details={"best_reward": 1}, **fields)
    open_turn = make_turn("results", "click[b0]", "open", "B0", rng.randint(1, 4), page=f"{MARKUP} {listing}")
    option = make_turn("product", "click[red]", "option", "color", page=listing[:400])
    turns = [search, open_turn, *[option] * rng.randint(1, 4), make_turn("product", "click[buy now]", "buy")]
    mismatch = (
        rng.choice([{"option_hits": 0}, {"price_ok": 0}, {"attribute_hits": 1}]) if performance < 0.55 else {}
    )
    details = make_purchase_details(**mismatch)
    return make_episode(f"goal_{goal}", 0.75 if mismatch else 1.0, turns, details=details, **fields)


def write_cell(
    root: Path, method, episodes, cost=None, measures=None, env_kind="webshop", **labels
) -> ResultFiles:
    labels = {
        **{"env": "shop", "model": "tiny", "method": method, "kind": method, "family": "prompted"},
        **{"n": 0, "seed": 0, "restricted": False, "model_revision": "12fd25", **TASK_LABELS, **labels},
    }
    segments = ["lifetime", method] if labels["family"] == "lifetime" else [method, f"N{labels['n']}"]
    path = root.joinpath(
        labels["env"], labels["model"], *segments, f"seed{labels['seed']}", "episodes.parquet"
    )
    provenance = Provenance.from_labels(
        labels,
        settings={"env": {"kind": env_kind}},
        cost=cost or {},
        measures=measures or {},
        code_version="0.1.0",
    )
    tables.write(path, Episode, episodes, provenance)
    return ResultFiles(path)


def add_table(files: ResultFiles, field, record, rows, **labels) -> ResultFiles:
    """Write `rows` beside the episodes, and return `files` with that path as `field`."""
    path = files.episodes.with_name(f"{field}.parquet")
    tables.write(path, record, rows, Provenance.from_labels(labels))
    return replace(files, **{field: path})


def write_study(root: Path, goal_count=40) -> dict[str, list[ResultFiles]]:
    """Write a study with every family. The keys are parameters of `write_study_report`."""
    rng = random.Random(0)

    def simulate_episodes(skill, first_goal=0, **fields):
        return [simulate_shopper(first_goal + goal, skill, rng, **fields) for goal in range(goal_count)]

    def write_evaluation(method, skill, n=0, **labels):
        cost = {"train_tokens": 300 * n, "train_seconds": n, "updates": n // 4}
        cost |= {"eval_tokens": 9000, "eval_seconds": 30}
        measures = {"distinct_goals": n - 1} if n else {}
        files = write_cell(root, method, simulate_episodes(skill), cost, measures, n=n, **labels)
        if not n:
            return files
        phase = "grpo" if labels.get("kind") == "grpo" else "imitation"
        updates = [
            Update(
                step,
                phase,
                2 / (step * skill + 1),
                99,
                9,
                1.0,
                None if step % 4 else 2 / step,
                0.4 + step / 99,
            )
            for step in range(1, n // 4 + 1)
        ]
        return add_table(files, "training", Update, updates)

    early = {"family": "early_experience"}
    cells = [
        write_evaluation("act", 0.25),
        write_evaluation("react", 0.0, view="react"),
        *(
            write_evaluation("et", skill, n, family="experience_tuning")
            for n, skill in {16: 0.4, 64: 0.6, 128: 0.8}.items()
        ),
        write_evaluation("et", 0.8, 128, family="experience_tuning", seed=1),
        *(write_evaluation("il", skill, n, **early) for n, skill in {16: 0.35, 128: 0.6}.items()),
        write_evaluation("iwm", 0.65, 128, k=4, **early),
        write_evaluation("iwm_k1", 0.6, 128, kind="iwm", k=1, restricted=True, **early),
        write_evaluation("il_grpo", 0.8, 128, kind="grpo", family="rl", start="il"),
        write_evaluation("cer_offline", 0.3, kind="cer", family="cer", control="act", memory=True),
    ]
    checkpoints = [
        episode
        for iteration in (0, 10, 20)
        for episode in simulate_episodes(0.5 + iteration / 100, 2 * goal_count, iteration=iteration)
    ]
    cells[-2] = add_table(cells[-2], "checkpoints", Episode, checkpoints)

    lifetimes = []
    entries = [Memory(0, "skill", "buy", MARKUP, "kept"), Memory(1, "dynamics", "", "", "malformed")]
    for mode, skill_gain in {"frozen": 0, "hybrid": 0.6, "cer_online": 0}.items():
        for seed in (0, 1):
            episodes = [
                simulate_shopper(goal, 0.4 + skill_gain * index / goal_count, rng, lifetime_index=index)
                for index, goal in enumerate(random.Random(seed).sample(range(goal_count), goal_count))
            ]
            labels = {"kind": "lifetime", "family": "lifetime", "seed": seed, "memory": mode == "cer_online"}
            labels["control"] = None if mode == "frozen" else "frozen"
            files = write_cell(root, mode, episodes, {"eval_tokens": 9000}, **labels)
            files = add_table(files, "probe", Episode, simulate_episodes(0.4 + skill_gain, goal_count))
            lifetimes.append(add_table(files, "buffer", Memory, entries if labels["memory"] else []))

    expert_path = root / "shop" / "expert" / "evaluation.parquet"
    labels = {"env": "shop", "method": "expert", "family": "expert", **TASK_LABELS}
    tables.write(expert_path, Episode, simulate_episodes(1.0), Provenance.from_labels(labels))
    return {"cells": cells, "lifetimes": lifetimes, "experts": [ResultFiles(expert_path)]}
