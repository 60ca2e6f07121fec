# The study behind docs/results.md: SmolLM2-135M on the real 1,000 products, for two cores.
#   snakemake publish --configfile config/reference.yaml
# Try changes on validation goals first, with reference-tuning.yaml.

env: webshop
publish: { folder: docs/results, studies: [early_experience, rl, lifetime, more_lifetimes, other] }
envs:
  webshop: &shop { kind: webshop, catalogue: small, split: products+agentgym, view: compact, expert: direct }
  careful: { <<: *shop, expert: careful }
  marked: { <<: *shop, expert: careful, marks: true, title_words: 3 }
  clicks-hidden: { <<: *shop, option_clicks: hidden }
  clicks-shown: { <<: *shop, option_clicks: shown }

evaluation: { goals: 100 }
demonstrations: { shard_size: 16 }
training: { checks_per_epoch: 1 }
orders: [0, 1, 2]

studies:
  scaling: [baseline, et, et_no_thoughts, obs_act, obs_react]
  early_experience: [il, iwm, sr, iwm_sr]
  rl: [grpo_il, grpo_sr]
  more_lifetimes: [revised, hybrid_no_pages, hybrid_no_clock, cer_online]
  other:
    [best, best_agentgym, best_restricted, best_agentgym_restricted, informed, informed_agentgym, teacher, teacher_agentgym,
     best_marked, best_marked_agentgym, best_marked_restricted, best_marked_agentgym_restricted,
     informed_marked, informed_marked_agentgym, obs_act_hidden, obs_act_shown]

methods:
  # 1. The best agent, on unseen products and on AgentGym's ids.
  rule: &unseen { kind: baseline, env: careful, evaluation: { goals: 200 } }
  rule_agentgym: &agentgym { <<: *unseen, evaluation: { goals: 200, split: agentgym } }
  teacher: { <<: *unseen, kind: expert }
  teacher_agentgym: { <<: *agentgym, kind: expert }
  best: &best
    <<: *unseen
    kind: et
    n: [1280]
    control: rule
    agent: { thinks: false, max_reply_tokens: 192 }
    training: { batch_size: 2 }
  best_agentgym: { <<: *agentgym, kind: reuse, start: best, control: rule_agentgym }
  best_restricted: { <<: *unseen, kind: reuse, start: best, restricted: true, control: rule }
  best_agentgym_restricted: { <<: *agentgym, kind: reuse, start: best, restricted: true, control: rule_agentgym }
  informed: { <<: *unseen, informed: true, control: best }
  informed_agentgym: { <<: *agentgym, informed: true, control: best_agentgym }

  # The same where the results page marks its best matches.
  rule_marked: &marked { <<: *unseen, env: marked }
  rule_marked_agentgym: &marked_agentgym { <<: *agentgym, env: marked }
  best_marked: { <<: *best, env: marked, n: [960], control: rule_marked }
  best_marked_agentgym: &reused { <<: *marked_agentgym, kind: reuse, start: best_marked, control: rule_marked_agentgym }
  best_marked_restricted: { <<: *marked, kind: reuse, start: best_marked, restricted: true, control: rule_marked }
  best_marked_agentgym_restricted: { <<: *reused, restricted: true }
  informed_marked: { <<: *marked, informed: true, control: best_marked }
  informed_marked_agentgym: { <<: *marked_agentgym, informed: true, control: best_marked_agentgym }

  # 2. Scaling, and whether hidden option clicks are what makes memoryless agents loop.
  et: &sweep { n: [4, 16, 48, 128] }
  et_no_thoughts: *sweep
  obs_act: *sweep
  obs_react: *sweep
  obs_act_hidden: { kind: obs_act, env: clicks-hidden, n: [64], evaluation: &half { goals: 50 } }
  obs_act_shown: { kind: obs_act, env: clicks-shown, n: [64], evaluation: *half }

  # 3. Early Experience at equal updates, and GRPO from its two best cells.
  il: &early { n: [16, 64], evaluation: *half }
  iwm: *early
  sr: *early
  iwm_sr: *early
  grpo_il: &rl
    { n: [64], evaluation: *half, iterations: 6, check_goals: 1, reward: score, kl: 0, training: { lr: 1e-4 } }
  grpo_sr: *rl

  # 4. Lifetimes, from an adapter that half knows the shop. Its limits cut loops short, which cost the most.
  weak: { kind: et, n: [8], agent: { thinks: false, max_steps: 8, max_reply_tokens: 80 } }

lifetime: { start: weak, n: 8, episodes: 100, probe_goals: 20 }
