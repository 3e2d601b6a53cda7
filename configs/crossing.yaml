# A UAV crosses a town, 2 km square, to a goal. Seven masts serve it, and it pays for each step and for its outage.
# docs/tasks.md gives the source of each value.
episodes: 50
scenario:
  grid_size: 40
  cell_m: 50
  step_s: 5
  users:
    placement: hexagonal
  buildings:
    surroundings: high_rise
    built_share: 0.3
    highest_m: 90
    seed: 0
  weather:
    storms: 0
  channel:
    frequency_hz: 2e9
    shadowing: false
  flight:
    start: random
    goal_m: [1400, 1600]
  reward:
    objective: connected
