"""Means of the values seen since they were last logged."""

from collections import defaultdict


class Meters:
    def __init__(self) -> None:
        self.sums: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add(self, name: str, value: float, weight: float = 1) -> None:
        sums = self.sums[name]
        sums[0] += value * weight
        sums[1] += weight

    def drain(self) -> dict[str, float]:
        means = {name: total / weight for name, (total, weight) in self.sums.items()}
        self.sums.clear()
        return means
