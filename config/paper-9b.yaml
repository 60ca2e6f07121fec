# The grid of the Experience Tuning brief, in Word2World's setting, for 80 GB GPUs.
# Its graph is checked by dry run; it has not been run. Use it with `--workflow-profile gpu` or `slurm`.
extends: base.yaml

env: word2world
envs:
  # For Word2World's own 200 goals, add `split: { test: PATH/webshop_test.json }`.
  word2world: { kind: webshop, catalogue: small, goals: word2world, view: text, max_steps: 20 }
  react: { kind: webshop, catalogue: full, goals: human, split: official, view: react }

model: qwen3.5-9b
models:
  qwen3.5-9b: { path: Qwen/Qwen3.5-9B, batch_size: 32 }

n: [150, 300, 600, 1200, 2400, 4800, 10000, 20000]
orders: [0, 1, 2]
evaluation: { goals: 100 }
demonstrations: { shard_size: 150, validation: 100 }
thoughts: { max_tokens: 96 }
reflections: { max_tokens: 256 }
rationales: { max_tokens: 256 }
agent: { max_reply_tokens: 320 }
training:
  alpha: 256
  lr: 1e-4
  batch_size: 8
  max_epochs: 5
  checks_per_epoch: 2
  patience: 2
  tokens_per_pass: 4096
  gradient_checkpointing: true

studies:
  early_experience: [il, iwm, iwm_k1, iwm_k2, iwm_k4, iwm_raw, sr, iwm_sr, il_full, iwm_full, sr_full, star, long_cot, long_cot_il]

methods:
  act: { agent: { max_reply_tokens: 100 } }
  react: { agent: { max_reply_tokens: 100 } }

  # Early Experience has 1,571 trajectories, and sweeps an eighth, a quarter and a half of them.
  il: &fractions { n: [196, 393, 786, 1571] }
  iwm: *fractions
  sr: *fractions
  iwm_k1: &all { n: [1571] }
  iwm_k2: *all
  iwm_k4: *all
  iwm_raw: *all
  iwm_sr: *all
  il_full: *all
  iwm_full: *all
  sr_full: *all
  star: *all
  long_cot: { thought_tokens: 256 }
  long_cot_il: { n: [1571], thought_tokens: 256 }

  grpo: &rl { n: [1571], check_goals: 100, kl: 0 } # the paper drops the KL term with LoRA
  grpo_il: *rl
  grpo_iwm: *rl
  grpo_sr: *rl

  cer_offline: &cer { n: [100], memory: &memory { entries_per_episode: 3, max_tokens: 192 } }
  cer_dynamics: *cer
  cer_skills: *cer
  cer_exploration: *cer
  cer_reranked: *cer

lifetime: { n: 1200, episodes: 100, probe_goals: 100, lr: 1e-5 }
modes:
  cer_online: &with_memory { memory: *memory }
  cer_successful: *with_memory
  cer_hybrid: *with_memory
  cer_ccd: *with_memory
