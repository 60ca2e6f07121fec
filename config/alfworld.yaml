# ALFWorld's games, from where `alfworld-download` puts them, or from `data_dir`.
# For the unseen rooms, set `evaluation: { split: ood, goals: 134 }`.

env: alfworld
envs:
  alfworld: { kind: alfworld }

studies:
  scaling: [react, il, iwm]
evaluation: { goals: 140 }
