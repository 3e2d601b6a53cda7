"""The objective of a UAV that masts serve on its way to a goal."""

from wd_lightning.objectives.base import Array, Objective


class Connected(Objective):
    """r = −(1 + `outage_weight` × the chance of an outage), for each step until the goal.

    The outage depends on sectors that the UAV does not report, so no `step` gives it from the users' rates. An agent
    learns this reward over place.
    """

    def reward(self, outage: Array) -> Array:
        """Of steps with these chances of an outage, in their shape."""
        return -1 - self.settings.outage_weight * outage
