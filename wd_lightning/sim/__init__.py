"""The UAV simulator. It needs NumPy and no torch."""
