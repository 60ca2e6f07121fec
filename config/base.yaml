# Every method and lifetime mode, with its source's settings. docs/config.md lists every key.
# This file sizes no study: a file that extends it must set `env`, `model` and `n`.

# The end of every chain. Naming itself keeps a copy of this file from going on top of the default study.
extends: base.yaml

# Each study has a target NAME_all.
studies:
  scaling: [act, react, chat_act, chat_react, et, obs_act, obs_react] # results/scaling_curve.html
  prompted: [act, react, chat_act, chat_react]
  early_experience: [il, iwm, sr, iwm_sr, star, long_cot, long_cot_il]
  rl: [grpo, grpo_il, grpo_iwm, grpo_sr]
  cer: [cer_offline, cer_dynamics, cer_skills, cer_exploration, cer_reranked]
  design_a: [et_truncated, et_windows, et_positions, et_recall]
  lifetime: [frozen, everything, reward_gated, hybrid]
  more_lifetimes: [hybrid_no_clock, hybrid_per_episode, cer_online, cer_successful, cer_hybrid, cer_ccd]
  other: []

# The studies that a study's target also runs.
included_studies:
  prompted: [scaling]
  early_experience: [scaling]
  rl: [scaling]
  cer: [scaling]
  design_a: [scaling]
  more_lifetimes: [lifetime]

envs:
  shop: { kind: webshop, catalogue: generated, view: text }
  webshop: { kind: webshop, catalogue: small, view: text }
  alfworld: { kind: alfworld }
  scienceworld: { kind: scienceworld }
  searchqa: { kind: searchqa }
  bfcl: { kind: bfcl }

models:
  smollm2-135m:
    path: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  smollm2-360m:
    path: HuggingFaceTB/SmolLM2-360M-Instruct
    revision: a10cc1512eabd3dde888204e902eca88bddb4951

rollouts:
  k: 8 # alternatives per expert state
  temperatures: [0.5, 0.8, 0.9]

# Shared by all methods. An entry's own `agent` and `training` override them.
agent:
  window: 4096
training:
  rank: 256

# An entry's `kind` defaults to its name.
methods:
  baseline: {} # the environment's scripted policy, without a model
  act: {}
  react: {}
  chat_act: {}
  chat_react: {}

  # Experience Tuning and its memoryless controls.
  et: {}
  obs_act: {}
  obs_react: {}
  et_no_thoughts: { kind: et, agent: { thinks: false } }
  et_restricted: { kind: reuse, start: et, restricted: true }

  # Design-A. Its switches matter only for trajectories that overflow `agent.window`.
  et_truncated: { kind: et, agent: { overlap: false } }
  et_windows: { kind: et }
  et_positions: { kind: et, agent: { clock: true } }
  et_recall: { kind: et, agent: { clock: true }, recall: true }

  # Early Experience.
  il: {}
  iwm: {}
  iwm_raw: { kind: iwm, target: raw }
  iwm_k1: { kind: iwm, k: 1 }
  iwm_k2: { kind: iwm, k: 2 }
  iwm_k4: { kind: iwm, k: 4 }
  sr: {}
  iwm_sr: {}
  il_full: { kind: il, agent: { history: null } }
  iwm_full: { kind: iwm, agent: { history: null }, budget: il_full }
  sr_full: { kind: sr, agent: { history: null }, budget: il_full }
  star: {}
  long_cot: {}
  long_cot_il: { kind: long_cot, start: il }

  # GRPO as in Early Experience: 150 iterations of 16 goals x 8 rollouts.
  grpo: &rl { kind: grpo, iterations: 150, goals: 16, group_size: 8 }
  grpo_il: { <<: *rl, start: il }
  grpo_iwm: { <<: *rl, start: iwm }
  grpo_sr: { <<: *rl, start: sr }

  # Contextual Experience Replay: the model selects at most 5 entries of each kind.
  cer_offline: { kind: cer, memory: &memory { retrieval: model, count: 5 } }
  cer_dynamics: { kind: cer, memory: { <<: *memory, kinds: [dynamics] } }
  cer_skills: { kind: cer, memory: { <<: *memory, kinds: [skill] } }
  cer_exploration: { kind: cer, memory: { <<: *memory, source: exploration } }
  cer_reranked: { kind: cer, memory: *memory, samples: 2 }

# Shared by all lifetime modes.
lifetime:
  start: et
  context: lifetime
  window: 4096

modes:
  frozen: {}
  everything: { consolidate: everything }
  reward_gated: { consolidate: reward_gated }
  hybrid: { consolidate: reward_gated, replay: 1 }
  hybrid_no_clock: { consolidate: reward_gated, replay: 1, clock: false }
  hybrid_per_episode: { consolidate: reward_gated, replay: 1, context: episode }
  hybrid_carried: { consolidate: reward_gated, replay: 1, context: lifetime }
  hybrid_no_pages: { consolidate: reward_gated, replay: 1, page_weight: 0 } # ours
  revised: # ours, tuned on SmolLM2-135M
    { consolidate: revised, revision_rank: 1, threshold: 0, replay: 3, replay_apart: true, inertia: 0.6, lr: 7e-4 }
  cer_online: { memory: *memory }
  cer_successful: { memory: { <<: *memory, successful_only: true } }
  cer_hybrid: { memory: *memory, offline: true }
  cer_ccd: { memory: *memory, consolidate: reward_gated, replay: 1 }
