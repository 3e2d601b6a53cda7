# The slope model's agent. It is applied by itself, beneath your settings, wherever model.kind is not belief.
episodes: 40
q:
  hidden: [128, 128]
  gamma: 0.4
  trace: 0
  batch_size: 64
  updates_per_step: 1
  target_every: 25
  averaging: 0.9
model:
  kind: structured
  hidden: 64
  learning_rate: 3e-3
  batch_size: 64
  every: 1
imagination:
  share: 0.7
  starts: 32
  horizon: 1
  random_actions: 0.3
  all_actions: true
  gated: true
planner:
  kind: lookahead
  horizon: 1
exploration:
  decay: 0.99
  unit: steps
  floor: 0.5
  hold_steps: 1
loop:
  round_steps: 25
