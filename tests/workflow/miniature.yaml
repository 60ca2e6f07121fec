# Every stage and every kind of method, as small as they go. `tiny` is a folder that the tests write.
env: mini
model: tiny
n: [2]
threads: 1
envs:
  mini: { kind: webshop, catalogue: generated, products: 60, view: compact, max_steps: 6 }
models:
  tiny: { path: tiny, dtype: float32 }
demonstrations: { shard_size: 2, validation: 1 }
thoughts: { max_tokens: 4, attempts: 1 }
reflections: { max_tokens: 4, attempts: 1 }
rationales: { max_tokens: 4, attempts: 1 }
rollouts: { agent: { example: true, max_reply_tokens: 4 } }
agent: { max_reply_tokens: 6 }
training: { rank: 2, max_epochs: 1, lr: 1e-2 }
evaluation: { goals: 3 }
lifetime: { context: lifetime, n: 2, episodes: 3, probe_goals: 2, window: 2048, threshold: 0 }
studies:
  scaling: [baseline, act, et, et_restricted, obs_act, obs_react, il, iwm]
  design_a: [et_recall]
  more_lifetimes: [revised, cer_hybrid, cer_ccd]
methods:
  et: { n: [2] }
  obs_act: { n: [2] }
  obs_react: { n: [2] }
  et_recall: { agent: { window: 320 } }
  long_cot: { thought_tokens: 4 }
  long_cot_il: { thought_tokens: 4 }
  grpo: { iterations: 1, goals: 1, group_size: 2, check_goals: 1 }
  grpo_il: { iterations: 1, goals: 1, group_size: 2, check_goals: 1 }
  cer_offline: { n: [2], memory: &memory { max_tokens: 4 } }
modes:
  cer_hybrid: { memory: *memory }
  cer_ccd: { memory: *memory }
