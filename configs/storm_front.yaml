# Rain cells crossing an area of 16 km, with ITU-R P.838 attenuation along each link.
# Set scenario.weather.file to fly under recorded rain. docs/scenarios.md gives the source of each value.
scenario:
  grid_size: 32
  cell_m: 500
  step_s: 30
  weather:
    storms: 3
    intensity: 1
    rain_mm_h: 50
    sigma_cells: 4
    drift_cells: [0.3, 0.2]
    jitter_cells: 0.05
    blur_cells: 0
  channel:
    model: line_of_sight
    surroundings: suburban
    subcarriers: 60
    antenna_gain_db: 50
  flight:
    altitude_m: 3000
  reward:
    coverage_mbps: 20
