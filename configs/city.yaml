# Walking crowds in a dense city, 640 m square. The depot lies in a corner, behind closed airspace.
# docs/scenarios.md gives the source of each value.
scenario:
  grid_size: 32
  cell_m: 20
  step_s: 2
  users:
    count: 12
    placement: clustered
    clusters: 3
    cluster_spread_m: 30
    mobility: gauss_markov
    speed_mps: 0.5
  weather:
    storms: 0
  channel:
    model: line_of_sight
    surroundings: dense_urban
    subcarriers: 48
  flight:
    altitude_m: 100
    levels: 3
    level_m: 10
    start: [3, 3]
    landing: [3, 3]
    battery_j: 30000
    no_fly_m:
      - [130, 50, 190, 190]
      - [50, 130, 190, 190]
      - [370, 290, 470, 410]
  reward:
    coverage_mbps: 20
    energy_price_per_kj: 1
