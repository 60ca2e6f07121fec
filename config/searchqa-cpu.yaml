# `il` against `iwm` on 100 MuSiQue questions, with a 135M model on two cores. Pages are cut short to fit.
# For HotpotQA, add: --config 'evaluation={split: ood}'

env: searchqa_sample
envs:
  searchqa_sample: { kind: searchqa, questions: sample, hits: 2, passage_words: 60, max_steps: 5 }

publish: { folder: docs/results/searchqa, studies: [] }
n: [40] # the expert solves 41 of the 60 training questions at this page size
studies:
  scaling: [il, iwm]

demonstrations: { shard_size: 40 }
rollouts:
  temperatures: [0.8]
  agent: { example: true, max_reply_tokens: 16 }
training: { checks_per_epoch: 1 }
methods:
  il: { agent: { max_reply_tokens: 24 } }
  iwm: { agent: { max_reply_tokens: 24 }, k: 3 }
  long_cot_il: { agent: { max_reply_tokens: 100 } } # it would inherit `il`'s limit

evaluation:
  goals: 30
