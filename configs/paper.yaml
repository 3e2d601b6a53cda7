# Wireless Dreamer as published (arXiv:2506.00417), on the paper's scenario.
include: fixed
episodes: 800
q:
  hidden: [128, 128]
  duelling: false
  layer_norm: false
  double: false
  gamma: 0.99
  learning_rate: 1e-3
  clip_norm: 1
  batch_size: 64
  updates_per_step: 1
  target_every: 10
  averaging: 0
model:
  kind: published
  normalise: false
  hidden: 128
  latent: 16
  learning_rate: 1e-3
  clip_norm: 1
  batch_size: 64
  every: 4
  updates: 1
imagination:
  share: 0.7
  starts: 64
  horizon: 5
  random_actions: 0.3
  all_actions: false
  gated: false
planner:
  kind: none
  horizon: 5
  sequences: 10
exploration:
  start: 1
  decay: 0.995
  floor: 0.1
  hold_steps: 1
replay:
  capacity: 16000
  learning_starts: 64
loop:
  round_steps: 20  # flown between rounds of updates, for speed; 1 alternates strictly
validation:
  every_episodes: 20
