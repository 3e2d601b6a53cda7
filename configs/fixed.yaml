# The paper's experiment: one layout, and a storm without noise.
scenario:
  layout_seed: 42
  weather:
    jitter_cells: 0
