"""Behavior versions, which are part of every fingerprint.

Raise a number when a change alters results: token ids, loss masks, batch order, transitions or rewards.
Users then rerun just the jobs that depend on it. tests/stages/test_versions.py pins behavior to these.
"""

# By rule: the module in this package that implements it, and its version.
STAGES = {
    "fetch_model": ("fetch_model", 1),
    "prepare_env": ("prepare_env", 1),
    "check_data": ("check_data", 1),
    "demonstrate": ("collect_demonstrations", 1),
    "ceiling": ("evaluate_expert", 1),
    "think": ("annotate:write_thoughts", 1),
    "reflect": ("annotate:write_reflections", 1),
    "rationalize": ("annotate:write_rationales", 1),
    "explore": ("collect_branches", 1),
    "train": ("train", 1),
    "reinforce": ("train", 1),
    "distil": ("distill_memory", 1),
    "evaluate": ("evaluate", 1),
    "play_script": ("evaluate_script", 1),
    "export": ("export", 1),
    "live": ("run_lifetime", 1),
    "import_episodes": ("import_episodes", 1),
    "summarize": ("report:write_summary", 1),
    "report_scaling": ("report:write_scaling_page", 1),
    "report_lifetime": ("report:write_lifetime_report", 1),
    "report_study": ("report:write_study_report", 1),
    "report_imported": ("report:write_imported_report", 1),
    "report_published": ("report:write_published_files", 1),
}

# By module: built-in methods and lifetime modes. An environment's package has its own `VERSION`.
# One without a version counts by the bytes of its source, as a plug-in does.
KINDS = {
    "pipeline.lifetimes.everything": 1,
    "pipeline.lifetimes.nothing": 1,
    "pipeline.lifetimes.revised": 1,
    "pipeline.lifetimes.reward_gated": 1,
    "pipeline.methods.act": 1,
    "pipeline.methods.baseline": 1,
    "pipeline.methods.cer": 1,
    "pipeline.methods.chat_act": 1,
    "pipeline.methods.chat_react": 1,
    "pipeline.methods.et": 1,
    "pipeline.methods.expert": 1,
    "pipeline.methods.grpo": 1,
    "pipeline.methods.il": 1,
    "pipeline.methods.iwm": 1,
    "pipeline.methods.iwm_sr": 1,
    "pipeline.methods.long_cot": 1,
    "pipeline.methods.obs_act": 1,
    "pipeline.methods.obs_react": 1,
    "pipeline.methods.react": 1,
    "pipeline.methods.reuse": 1,
    "pipeline.methods.scripted": 1,
    "pipeline.methods.sr": 1,
    "pipeline.methods.star": 1,
    "pipeline.methods.supervised": 1,
}
