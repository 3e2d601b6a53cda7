"""Flying to a declared goal: the steps flown, the cost-to-go over the whole area, and the plan around the vehicle."""
