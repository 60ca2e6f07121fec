# Imitation against world modelling on two short ScienceWorld tasks, with a 135M model, on two cores.
# It needs the extra `scienceworld`, and Java.

env: scienceworld-cpu
envs:
  scienceworld-cpu:
    kind: scienceworld
    tasks: [find-non-living-thing, find-plant]
    ood_tasks: [find-animal]
    variations: { train: 16, validation: 2, test: 20, ood: 4 }
    # Otherwise most admissible actions connect one thing to another.
    simplifications: [noElectricalAction]
    max_steps: 16

publish: { folder: docs/results/scienceworld, studies: [] }
n: [32]
studies:
  scaling: [il, iwm]
evaluation: { goals: 40 }

# Alternatives are drawn from the admissible actions alone.
rollouts: { k: 3, temperatures: [] }

methods:
  # A room is described once, so the agents keep their whole history.
  il: { agent: { history: null } }
  iwm: { agent: { history: null }, k: 3 }
  # These would otherwise ask for more alternatives than `rollouts.k` collects.
  iwm_raw: { k: 3 }
  iwm_k4: { k: 3 }
  iwm_full: { k: 3 }

# A lifetime needs training goals that its start has not seen.
lifetime: { n: 16, episodes: 16 }
