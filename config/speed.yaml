# The work behind docs/speed.md.
#   python -m benchmarks --configfile config/speed.yaml

env: webshop
envs:
  webshop: &shop { kind: webshop, catalogue: small, split: products+agentgym, view: compact }
  text: { <<: *shop, view: text }
demonstrations: { shard_size: 16 }
lifetime: { start: et, n: 48 }
