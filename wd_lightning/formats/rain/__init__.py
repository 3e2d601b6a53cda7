"""Gridded rain, as from a weather radar. `read` is the way in."""
