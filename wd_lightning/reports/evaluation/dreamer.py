"""What an agent believes and imagines along the first episode. Each moment is worked out once, as that is slow."""

from collections.abc import Sequence

from wd_lightning.evaluation.dream import BelievedMap, Dream, believed_maps, dreams
from wd_lightning.evaluation.results import Experience, Results

STEPS = 16
"""Of an imagined flight."""


class Dreamer:
    """An agent that keeps a map. A moment is the number of steps that it has taken, and is less than `steps`."""

    def __init__(self, experience: Experience, flights: int) -> None:
        """It imagines so many `flights` from each moment."""
        self.name, self.policy, self.observations = experience
        self.steps, self.flights = len(self.observations), flights
        self._dreams: dict[int, Dream] = {}
        self._maps: dict[int, BelievedMap] = {}

    def dreams(self, moments: Sequence[int]) -> list[Dream]:
        """Return the believed weather and the imagined flights at each moment."""
        if new := sorted({*moments} - self._dreams.keys()):
            self._dreams.update(zip(new, dreams(self.policy, self.observations, new, self.flights, STEPS), strict=True))
        return [self._dreams[moment] for moment in moments]

    def maps(self, moments: Sequence[int]) -> list[BelievedMap]:
        """Return the believed rewards and gains at each moment."""
        if new := sorted({*moments} - self._maps.keys()):
            self._maps.update(zip(new, believed_maps(self.policy, self.observations, new), strict=True))
        return [self._maps[moment] for moment in moments]


def dreamer_in(results: Results) -> Dreamer | None:
    """Return the first of our agents, if it keeps a map and flew in the simulator step by step."""
    experience = results.experience
    if not (experience and results.simulated and experience.policy.radio_map):
        return None
    flown = results.records[experience.name].live[:, 0].sum()
    if len(experience.observations) < flown:
        return None
    flights = 2 if results.simulated.world.scheduled else 4  # there, each imagined step is a search over flights
    return Dreamer(experience._replace(observations=experience.observations[:flown]), flights)
