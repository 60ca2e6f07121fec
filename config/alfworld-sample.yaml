# ALFWorld on a sample that has `valid_train`, `valid_seen` and `valid_unseen`, but no `train`.
# It shows that the methods run. Its figures do not compare with published ones. Give the sample as `data_dir`.

env: alfworld-sample
envs:
  alfworld-sample: { kind: alfworld, train_folder: valid_train, validation_games: 4, max_steps: 20 }

n: [16]
demonstrations: { shard_size: 16, validation: 2 }
studies:
  scaling: [react, il, iwm]
evaluation: { goals: 18 }
lifetime: { n: 16, episodes: 12 }
