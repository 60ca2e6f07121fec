# The real 1,000 products and a 135M model, on two cores. Test goals are of products that training never sees.

env: webshop
studies:
  scaling: [baseline, act, et, obs_act, obs_react, il, iwm]
evaluation:
  goals: 100

methods:
  et: { n: [8, 32] }
  obs_act: { n: [32] }
  obs_react: { n: [32] }

lifetime:
  episodes: 12
