# Noise in the storm's velocity, and in every cell of the field.
scenario:
  weather:
    jitter_cells: 0
    gust_cells: 0.2
    speckle: 0.2
