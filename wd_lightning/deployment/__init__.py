"""Taking an agent to the field: the GPS pilot, and missions."""
