# Six MiniWoB tasks in Chromium, and four more as `ood`. docs/browsergym.md says what to install.

env: miniwob
envs:
  # None of the default tasks animates or waits, so a page can be read at once.
  miniwob: { kind: browsergym, max_steps: 8, settle_seconds: 0 }

studies:
  scaling: [act, react, chat_act, il, cer_offline]
