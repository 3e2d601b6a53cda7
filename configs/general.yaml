# The defaults for an environment that declares no structure. It is applied by itself, over `structured`.
include: structured
episodes: null
steps: 20000
q:
  gamma: 0.99
  layer_norm: true
  double: true
  batch_size: 128
  updates_per_step: 2
  target_every: 5
  untrusted_pace: 0.01
  learning_rate: 5e-4
  averaging: 0.96
model:
  kind: ensemble
  batch_size: 128
  every: 2
imagination:
  share: 0.5
  starts: 32
  horizon: 3
planner:
  least_trust: 0.5
exploration:
  decay: 0.999
  floor: 0.3
  hold_steps: 10
replay:
  capacity: 100000
  learning_starts: 200
validation:
  every_episodes: 0
  every_steps: 1000
  episodes: 10
