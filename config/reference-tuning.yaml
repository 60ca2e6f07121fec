# The reference study's best agents and lifetimes on validation goals, to try changes with.
#   snakemake publish --configfile config/reference-tuning.yaml
extends: reference.yaml

publish: { folder: results/tuning, studies: [lifetime] }
studies: { scaling: [best_validation, best_marked_validation], lifetime: [frozen, hybrid, revised], more_lifetimes: [] }
lifetime: { lived: validation, episodes: 42 }
orders: [3] # not one of the reference study's, so that its results have their own directories
evaluation: { split: validation }

methods:
  rule_validation: &validation { kind: baseline, env: careful, evaluation: { split: validation, goals: 100 } }
  rule_marked_validation: &marked { <<: *validation, env: marked }
  best_validation: { <<: *validation, kind: reuse, start: best, control: rule_validation }
  best_marked_validation: { <<: *marked, kind: reuse, start: best_marked, control: rule_marked_validation }
