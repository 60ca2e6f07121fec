# The default study: a generated shop and a 135M model, sized for two cores.
# A file without `extends` goes on top of this one. docs/config.md lists every key.
extends: base.yaml # every method and mode, with its source's settings

env: shop
model: smollm2-135m
n: [32] # demonstrations per cell; smaller sets are subsets of larger ones
seeds: [0] # training seeds
orders: [0] # goal orders of each lifetime

# Each study has a target NAME_all. base.yaml also has prompted, early_experience, design_a and lifetime.
studies:
  scaling: [act, et, obs_act, obs_react, il, iwm] # results/scaling_curve.html
  rl: [grpo, grpo_il]
  cer: [cer_offline]
  more_lifetimes: [revised, hybrid_no_pages, hybrid_no_clock, hybrid_carried, cer_online, cer_hybrid, cer_ccd]

envs:
  shop: { view: compact }
  webshop: { view: compact }

demonstrations:
  shard_size: 32
  validation: 4 # demonstrations of validation goals, for early stopping
thoughts: { max_tokens: 48 }
reflections: { max_tokens: 80 }

# Shared by all methods. An entry's own `training` overrides it.
training:
  rank: 16
  lr: 1e-3
  batch_size: 1 # trajectories per update
  max_epochs: 1
  checks_per_epoch: 2
  patience: 1

evaluation:
  split: test
  goals: 30

methods:
  et: { n: [2, 8, 32] }
  obs_act: { n: [8, 32] }
  obs_react: { n: [8, 32] }

  grpo: &rl { iterations: 2, goals: 2, group_size: 4, check_goals: 4 }
  grpo_il: *rl
  grpo_iwm: *rl
  grpo_sr: *rl

  cer_offline: &cer
    n: [4]
    memory: &memory { retrieval: bm25, count: 1, entries_per_episode: 1, max_tokens: 48, page_tokens: 48 }
  cer_dynamics: *cer
  cer_skills: *cer
  cer_exploration: *cer
  cer_reranked: { <<: *cer, memory: { <<: *memory, retrieval: model } }

# Shared by all lifetime modes.
lifetime:
  n: 32
  episodes: 18
  probe_goals: 12
  # A 135M model fails once its context holds an earlier episode, so each episode starts a new one.
  context: episode
  window: 1024
  lr: 1e-4

modes:
  cer_online: &with_memory { memory: *memory }
  cer_successful: *with_memory
  cer_hybrid: *with_memory
  cer_ccd: *with_memory
