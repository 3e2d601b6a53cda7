"""Planning by whole imagined flights, for rewards that have a state, such as data to collect. See `planner.Tours`."""
