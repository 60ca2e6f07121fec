# Prompted agents on WebArena-Lite's 165 tasks, on sites that you host. Not run: see docs/browsergym.md.

env: webarena
envs:
  webarena:
    kind: browsergym
    tasks: ["webarena.*"]
    test_tasks: ["webarenalite.*"]
    ood_tasks: []
    max_steps: 30

# Concurrent episodes would see each other's writes.
models:
  smollm2-135m: { batch_size: 1 }

evaluation:
  goals: 165

# WebArena has no expert, so only methods that need no demonstrations can run.
studies:
  scaling: [chat_act, chat_react]
