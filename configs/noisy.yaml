# The default scenario, with noise on every measured gain.
scenario:
  sensors:
    gain_noise_db: 2
