"""Users' files, from bytes to arrays in physical units. It knows nothing of the simulator."""
