# One UAV collects the data of ten weak sensors in the streets of a town, 480 m square, and lands where it started.
# docs/tasks.md gives the source of each value.
scenario:
  grid_size: 32
  cell_m: 15
  steps: 80
  buildings:
    surroundings: urban
    seed: 0
    known: footprints
  weather:
    storms: 0
  channel:
    model: town
    frequency_hz: 2.4e9
    bandwidth_hz: 1e6
    power_dbm: -30
    antenna_gain_db: 0
  flight:
    altitude_m: 30
    start: [2, 2]
    landing: [2, 2]
  reward:
    objective: collect
  sensors:
    gain_noise_db: 2
