# The general agent's defaults where actions have a Box. It takes the place of `general` by itself.
include: general
q:
  learning_rate: 1e-3
  target_every: 10
  updates_per_step: 3
  averaging: 0.95
  difference_weight: 30
model:
  every: 1
imagination:
  share: 0.7
  starts: 8
  horizon: 10
planner:
  kind: none
exploration:
  decay: 0.998
  floor: 0.15
  hold_steps: 5
replay:
  learning_starts: 100
