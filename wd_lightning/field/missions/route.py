"""The route over a map of rewards that earns the most within a time and a battery, as a few straight legs.

The rewards r do not change with time, so the best route flies to one place, waits there and flies on to the end. Beside
waiting at the best place all the while, a way loses ∫ (r_best − r) dt, so the best ways to and from every place are
shortest paths by that measure. Where time is short, a price on length favours shorter ways.

A route that only has to arrive waits nowhere, and is one shortest path.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from wd_lightning.errors import UserError
from wd_lightning.field.safety.obstacles import Obstacles
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.propulsion import power_w

MOST_NODES = 20_000
FINE_ENOUGH_M = 5.0
NEIGHBOURS = 8
LENGTH_PRICES = (1e-4, 0.03, 0.1, 0.3, 1.0, 3.0, 1e4)
"""Of a metre flown, in units of the rewards' range. The first only breaks ties, and the last asks for the shortest."""
LEG_TOLERANCE = 0.01
"""A route that waits nowhere takes one leg for a run of the lattice, if that costs at most this share more."""
PRICE_STEP, LEAST_PRICE = 2.0, 0.05
"""Where such a route is too long for its limits, the rewards' price is divided by the first, down to the second."""
START, END = 0, 1
"""Their numbers among the nodes."""
Shortcut = Callable[[np.ndarray, float], bool]
"""Whether one leg may stand for a run of (n, 2) points, given also how many metres the furthest lies off that leg."""


class Route(NamedTuple):
    """Straight legs at one altitude, with a wait at each waypoint."""

    points: np.ndarray
    """(waypoints, 2), in metres."""
    holds_s: np.ndarray
    """(waypoints,)"""
    duration_s: float
    """At altitude."""
    energy_j: float
    """With the climb and the descent."""
    mean_reward: float
    """That the map expects along it, holds included."""


class Limits(NamedTuple):
    """The speed of a mission, and the time and the energy that it may take."""

    speed_mps: float
    time_s: float
    usable_j: float
    """The battery, less the reserve."""
    vertical_j: float
    """What the climb and the descent take."""

    def energy_j(self, length_m: Array, hold_s: Array) -> Array:
        """Of a mission with legs of this length, that waits for so long. Both broadcast."""
        return self.vertical_j + length_m / self.speed_mps * power_w(self.speed_mps) + hold_s * power_w(0)

    def hold_s(self, length_m: Array) -> Array:
        """The whole seconds that are left for waiting, after legs of this length. Negative if they do not fit."""
        by_battery_s = (self.usable_j - self.energy_j(length_m, 0)) / power_w(0)
        return np.floor(np.minimum(self.time_s - length_m / self.speed_mps, by_battery_s) + 1e-6)


class Router:
    """Searches a graph whose nodes lie on a lattice, and whose every edge keeps clear of the obstacles."""

    def __init__(
        self, rewards: np.ndarray, cell_m: float, obstacles: Obstacles, within: shapely.Polygon, ends: np.ndarray
    ) -> None:
        """
        Args:
            rewards: (x, y), at the centres of the cells.
            cell_m: a cell's side.
            obstacles: what every leg keeps clear of.
            within: holds all the places that are worth a node.
            ends: (2, 2), the start and the end, in metres. Both are clear of the obstacles.
        """
        self.obstacles, self.cell_m, self.map = obstacles, cell_m, rewards
        best_cell = np.array(np.unravel_index(rewards.argmax(), rewards.shape)) * cell_m  # a coarse lattice may miss it
        places = np.unique(np.vstack([best_cell, _lattice(len(rewards), cell_m, within)]), axis=0)
        self.nodes = np.vstack([ends, places[obstacles.clear_around(places)]])
        self.rewards = self._rewards_at(self.nodes)
        self.edges = self._clear_edges()

    def _rewards_at(self, points: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(self.map, points.T / self.cell_m, order=1, mode="nearest")

    def _clear_edges(self) -> np.ndarray:
        """(2, edges): the nodes that each joins."""
        nodes = self.nodes
        _, nearest = KDTree(nodes).query(nodes, min(NEIGHBOURS + 1, len(nodes)))
        pairs = np.column_stack([np.arange(len(nodes)).repeat(nearest.shape[1]), nearest.ravel()])
        pairs = np.unique(np.sort(np.vstack([pairs, [START, END]])), axis=0)
        first, second = pairs[pairs[:, 0] != pairs[:, 1]].T

        # Most edges lie in the open, where one test of each node does for all of its short edges.
        lengths_m = self._distances_m(first, second)
        short_m = 1.5 * np.median(lengths_m)
        clear = self.obstacles.clear_around(nodes, short_m)[first] & (lengths_m <= short_m)
        clear[~clear] = self.obstacles.clear(nodes[first[~clear]], nodes[second[~clear]])
        return np.array([first[clear], second[clear]])

    def _distances_m(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.hypot(*(self.nodes[first] - self.nodes[second]).T)

    def best(self, limits: Limits) -> Route:
        """The route that earns the most. A `UserError` says why there is none."""
        # Rewards count from the least, so that no route gains by being brief.
        gains = (self.rewards - self.rewards.min()) / (np.ptp(self.rewards) or 1)
        most, found = -np.inf, None
        for price in LENGTH_PRICES:
            totals, previous = self._cheapest_ways(1 - gains[self.edges].mean(0) + price)

            # For a wait at each node: the metres flown, and the gain in all, ∫ gain dt.
            reached = np.flatnonzero(np.isfinite(totals[START]))
            lengths_m = (self._lengths_along(previous[START]) + self._lengths_along(previous[END]))[reached]
            holds_s = limits.hold_s(lengths_m)
            on_the_way = ((1 + price) * lengths_m - totals.sum(0)[reached]) / limits.speed_mps
            earned = np.where(holds_s >= 0, on_the_way + holds_s * gains[reached], -np.inf)
            if earned.max() > most + 1e-6:
                most, found = earned.max(), (previous, reached[earned.argmax()])
        if found:
            return self._route(*found, limits, self.cell_m)

        # The lattice's ways are a little longer than straight legs, which may still fit.
        route = self._route(previous, START, limits, np.inf)
        if route.holds_s.min() >= 0:
            return route
        raise _too_long(route, limits)

    def without_waiting(self, limits: Limits, price: float) -> Route:
        """The route with the least ∫ (1 − price × reward) dt, where no reward is above 0.

        If that is too long for the limits, the price is lowered until one fits. A `UserError` says why none does.
        """
        rewards = self._on_edges(np.mean)
        while True:
            _, previous = self._cheapest_ways(1 - price * rewards)
            points = self._straightened(self.nodes[_way_to_root(previous[END], START)], self._no_dearer(price))
            length_m, mean_reward = self._measured(points)
            energy_j = float(limits.energy_j(length_m, 0))
            route = Route(points, np.zeros(len(points)), length_m / limits.speed_mps, energy_j, mean_reward)
            if limits.hold_s(length_m) >= 0:
                return route
            if price == 0:
                raise _too_long(route, limits)
            price = price / PRICE_STEP if price > LEAST_PRICE else 0

    def joins(self, least_reward: float) -> bool:
        """Whether any way from the start to the end keeps to places whose reward is above this."""
        edges = self.edges[:, self._on_edges(np.min) > least_reward]
        graph = sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (len(self.nodes),) * 2)
        _, parts = connected_components(graph, directed=False)
        return bool(parts[START] == parts[END])

    def _on_edges(self, reduce: Callable[..., np.ndarray]) -> np.ndarray:
        """(edges,): the mean or the least reward along each. Only the edge from the start to the end can be long."""
        rewards = reduce(self.rewards[self.edges], axis=0)
        rewards[(self.edges.T == [START, END]).all(1)] = reduce(self._rewards_along(self.nodes[[START, END]]))
        return rewards

    def _cheapest_ways(self, costs_per_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From the start and from the end, each node's cost and the node before it, each (2, nodes).

        `costs_per_m` is (edges,).
        """
        costs = self._distances_m(*self.edges) * costs_per_m + 1e-12
        graph = sparse.csr_array((costs, tuple(self.edges)), (len(self.nodes),) * 2)
        totals, previous = dijkstra(graph, directed=False, indices=[START, END], return_predecessors=True)
        if np.isinf(totals[START, END]):
            raise UserError(
                "end: zones, masts, buildings or ground that the logs have not flown cut it off from the start"
            )
        return totals, previous

    def _measured(self, corners: np.ndarray) -> tuple[float, float]:
        """The length of the legs between (n, 2) corners, in metres, and the mean reward along them."""
        return shapely.LineString(corners).length, float(self._rewards_along(corners).mean())

    def _rewards_along(self, corners: np.ndarray) -> np.ndarray:
        steps = 1 + int(4 * shapely.LineString(corners).length / self.cell_m)
        return self._rewards_at(points_along(corners, (np.arange(steps) + 0.5) / steps))

    def _no_dearer(self, price: float) -> Shortcut:
        def cost(corners: np.ndarray) -> float:
            length_m, mean_reward = self._measured(corners)
            return length_m * (1 - price * mean_reward)

        return lambda run, _: cost(run[[0, -1]]) <= (1 + LEG_TOLERANCE) * cost(run)

    def _lengths_along(self, previous: np.ndarray) -> np.ndarray:
        """(nodes,): the metres to the root of a tree of ways. Each pass doubles the edges that have been added up."""
        own = np.arange(len(previous))
        above = np.where(previous < 0, own, previous)
        lengths_m = self._distances_m(own, above)
        while (above[above] != above).any():
            lengths_m, above = lengths_m + lengths_m[above], above[above]
        return lengths_m

    def _route(self, previous: np.ndarray, waiting: int, limits: Limits, within_m: float) -> Route:
        """By the two trees of ways, with all spare time spent at the node `waiting`."""
        there, onward = _way_to_root(previous[START], waiting)[::-1], _way_to_root(previous[END], waiting)
        out, back = (self._straightened(self.nodes[way], lambda _, off_m: off_m <= within_m) for way in (there, onward))
        points = np.vstack([out, back[1:]])
        length_m = np.hypot(*np.diff(points, axis=0).T).sum()
        holds_s = np.where(np.arange(len(points)) == len(out) - 1, limits.hold_s(length_m), 0)
        if not holds_s.any():  # with no wait, the node may lie on a straight leg
            points = self._straightened(points, lambda _, off_m: off_m <= 1e-6)
            holds_s = np.zeros(len(points))
        flying_s, held_s = length_m / limits.speed_mps, max(holds_s.sum(), 0)
        rewards = self.rewards[there + onward].mean(), self.rewards[waiting]
        mean_reward = np.average(rewards, weights=[flying_s + 1e-9, held_s])
        return Route(points, holds_s, flying_s + held_s, float(limits.energy_j(length_m, held_s)), float(mean_reward))

    def _straightened(self, points: np.ndarray, may_replace: Shortcut) -> np.ndarray:
        """Douglas and Peucker's simplification, which here also splits a leg that is not clear of the obstacles."""
        points = points[np.r_[True, np.diff(points, axis=0).any(1)]]
        kept, waiting = [0], [len(points) - 1] if len(points) > 1 else []
        while waiting:
            first, last = kept[-1], waiting[-1]
            leg, between = points[last] - points[first], points[first + 1 : last] - points[first]
            along = (between @ leg / max(leg @ leg, 1e-12)).clip(0, 1)
            off_m = np.hypot(*(between - along[:, None] * leg).T)
            run = points[first : last + 1]
            if not len(between) or (may_replace(run, off_m.max()) and self.obstacles.clear(run[:1], run[-1:])[0]):
                kept.append(waiting.pop())
            else:
                waiting.append(first + 1 + int(off_m.argmax()) if off_m.max() > 1e-6 else (first + last) // 2)
        return points[kept]


def points_along(corners: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(shares, 2): the points at these shares of the length of the legs between (n, 2) corners."""
    reached_m = np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()]
    return np.column_stack([np.interp(shares * reached_m[-1], reached_m, axis) for axis in corners.T])


def _too_long(shortest: Route, limits: Limits) -> UserError:
    if shortest.duration_s > limits.time_s:
        return UserError(f"end: the shortest way takes {shortest.duration_s:,.0f} s, but time_s is {limits.time_s:g}")
    return UserError(
        f"the shortest way takes {shortest.energy_j:,.0f} J with the climb and the descent, "
        f"but scenario.flight.battery_j less mission.reserve is {limits.usable_j:,.0f}"
    )


def _way_to_root(previous: np.ndarray, node: int) -> list[int]:
    way = [node]
    while previous[way[-1]] >= 0:
        way.append(int(previous[way[-1]]))
    return way


def _lattice(grid_size: int, cell_m: float, within: shapely.Polygon) -> np.ndarray:
    """(nodes, 2), in metres. The spacing is halved while there is room, so a narrow corridor gets a fine lattice."""
    shapely.prepare(within)
    spacing_m, last_m = cell_m * 2 ** np.ceil(np.log2(grid_size)), (grid_size - 1) * cell_m
    indices, around = np.argwhere(np.ones((2, 2))), np.argwhere(np.ones((3, 3))) - 1
    while spacing_m > min(cell_m, FINE_ENOUGH_M):
        finer = np.unique((2 * indices[:, None] + around).reshape(-1, 2), axis=0)
        points = finer * spacing_m / 2
        near = (finer >= 0).all(1) & (points < last_m + spacing_m / 2).all(1)
        near[near] = shapely.dwithin(within, shapely.points(points[near]), spacing_m / 2)
        if near.sum() > MOST_NODES:
            break
        indices, spacing_m = finer[near], spacing_m / 2
    return (indices * spacing_m).clip(max=last_m)
