# `il` against `iwm` on BFCL's multi-turn tasks, with a 135M model. docs/bfcl.md says what to install.
# For a variant of the test tasks, add: --config 'evaluation={split: miss_func}'

env: bfcl
envs:
  bfcl: { kind: bfcl }

n: [32]
studies:
  scaling: [il, iwm]

rollouts:
  temperatures: [0.8]
methods:
  iwm: { k: 3 }

evaluation:
  goals: 20
