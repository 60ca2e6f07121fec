# Every method and every switch once, on the real 1,000 products, small enough for two cores.
# It shows that each runs and what it costs. With 4 demonstrations and 4 goals, it ranks nothing.
# Run it with the target `all`.

env: webshop-methods
envs:
  webshop-methods: { kind: webshop, catalogue: small, view: compact, max_steps: 6 }
n: [4]
demonstrations: { shard_size: 4, validation: 1 }
evaluation: { split: validation, goals: 4 }
agent: { max_reply_tokens: 64 }
training: { checks_per_epoch: 1 }
reflections: { max_tokens: 64, attempts: 1 }
rationales: { attempts: 1 }

studies:
  more_lifetimes: [hybrid_no_clock, hybrid_carried, cer_online, cer_successful, cer_hybrid, cer_ccd]
  scaling: [et, et_restricted]
  early_experience: [il, iwm, iwm_raw, iwm_k2, sr, iwm_sr, iwm_full, sr_full, star, long_cot, long_cot_il]
  cer: [cer_offline, cer_dynamics, cer_skills, cer_exploration, cer_reranked]

methods:
  et: { n: [4] }
  il: { n: [2, 4] }
  grpo: &rl { iterations: 1, goals: 1, check_goals: 1 }
  grpo_il: *rl
  long_cot: { thought_tokens: 32 }
  long_cot_il: { thought_tokens: 32 }
  et_truncated: { agent: { window: 320 } }
  et_windows: { agent: { window: 320 } }
  et_positions: { agent: { window: 320 } }
  et_recall: { agent: { window: 320 } }

lifetime: { n: 4, episodes: 2, probe_goals: 1, window: 768 }
