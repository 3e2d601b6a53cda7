"""Line of sight from users on the ground to UAVs, over the walls of buildings with flat roofs.

A link rises from its user, so a building blocks it if and only if the link is below the roof where it first meets a
wall. Seen from above, that is a crossing of two segments. No raster or sampling is involved.
"""

from collections.abc import Iterator

import numpy as np
import shapely

from wd_lightning.sim.arrays import Array

ANTENNA_M = 1.5
"""The height of a user's antenna."""
MANY_LINKS = 48
"""For a user with at least so many links, it pays to sort them by their bearings."""
CHUNK_PAIRS = 100_000
"""Links × corners that are compared at a time."""
SLACK = 1e-6
"""The searches for pairs err by this much, in m² or in radians, on the side of keeping a pair."""
Pairs = Iterator[tuple[Array, Array]]
"""Numbers of links and of walls, (pairs,) each, a part at a time."""


class Walls:
    """The edges of footprints. Wall i runs from corner i to corner i + 1, with the building on its left."""

    def __init__(self, footprints: Array, heights_m: Array) -> None:
        """The arguments are (buildings,): shapely polygons, which may have courtyards, and their roofs' heights."""
        rings, building = shapely.get_rings(shapely.orient_polygons(footprints), return_index=True)
        corners, ring = shapely.get_coordinates(rings, return_index=True)
        self.corners = np.vstack([corners.T, np.ones(len(corners))])
        """(3, corners): x, y and 1."""
        self.is_wall = ring[:-1] == ring[1:]
        """(corners − 1,): false from the last corner of one ring to the first of the next."""
        self.roof_m = heights_m[building[ring]]
        """(corners,)"""

    def clear_altitude_m(self, user_x: Array, user_y: Array, x: Array, y: Array, antenna_m: float = ANTENNA_M) -> Array:
        """The least altitude at which a UAV over (x, y) sees a user who is outdoors. All broadcast, and are metres."""
        shape = np.broadcast(user_x, user_y, x, y).shape
        links = np.empty((4, *shape))
        links[0], links[1], links[2], links[3] = user_x, user_y, x - user_x, y - user_y
        links, users = links.reshape(4, -1), np.broadcast(user_x, user_y)
        if links.shape[1] < MANY_LINKS * users.size:
            pairs = self._pairs_by_line(links)
        else:
            user_of_link = np.broadcast_to(np.arange(users.size).reshape(users.shape), shape)
            pairs = self._pairs_by_bearing(links, user_of_link.argsort(None, "stable").reshape(users.size, -1))
        rise_m = np.zeros(links.shape[1])
        for link, wall in pairs:
            np.maximum.at(rise_m, link, self._rise_over(links.take(link, axis=1), wall, antenna_m))
        return antenna_m + rise_m.reshape(shape)

    def _rise_over(self, links: Array, wall: Array, antenna_m: float) -> Array:
        """(pairs,): how far each link must rise in all to pass over its wall, or 0 if it does not enter that wall.

        `links` is (4, pairs), here and below: the user's x and y, and the way d from there to the UAV.
        """
        user_x, user_y, dx, dy = links
        (corner_x, corner_y, _), end = self.corners, wall + 1
        ax, ay = corner_x[wall] - user_x, corner_y[wall] - user_y
        bx, by = corner_x[end] - user_x, corner_y[end] - user_y
        # The link's line enters the wall from a to b if d × a > 0 ≥ d × b, at t = (b × a) / (d × a − d × b) of its way.
        left_a, left_b, area = dx * ay - dy * ax, dx * by - dy * bx, bx * ay - by * ax
        width = left_a - left_b
        enters = (left_a > 0) & (left_b <= 0) & (area > 0) & (area <= width)
        # It is then t · rise above the antenna, so it needs a rise of roof / t.
        return np.divide((self.roof_m[wall] - antenna_m) * width, area, out=np.zeros(len(wall)), where=enters)

    def _pairs_by_line(self, links: Array) -> Pairs:
        """The walls whose ends lie on either side of each link's line. It takes a time of links × corners."""
        user_x, user_y, dx, dy = links
        # d × (corner − user) = (−dy, dx, dy · user_x − dx · user_y) · (x, y, 1)
        lines, size = np.array([-dy, dx, dy * user_x - dx * user_y]).T, 1 + CHUNK_PAIRS // (1 + len(self.is_wall))
        for first in range(0, len(lines), size):
            left = lines[first : first + size] @ self.corners
            crossed = (left[:, :-1] > -SLACK) & (left[:, 1:] < SLACK) & self.is_wall
            link, wall = np.divmod(np.flatnonzero(crossed), len(self.is_wall))
            yield first + link, wall

    def _pairs_by_bearing(self, links: Array, links_of_users: Array) -> Pairs:
        """The walls that face a user, each with the links whose bearings it spans. It takes a time of links + corners.

        `links_of_users`, (users, links of each), holds the links' numbers.
        """
        for own in links_of_users:
            east, north = self.corners[:2] - links[:2, own[:1]]
            facing = np.flatnonzero((east[1:] * north[:-1] > north[1:] * east[:-1]) & self.is_wall)
            # A facing wall spans the bearings from its end, anticlockwise, to its start, which may be a turn further.
            low, high = (np.arctan2(north[corner], east[corner]) for corner in (facing + 1, facing))
            high += 2 * np.pi * (high < low - np.pi / 2)
            bearings = np.arctan2(links[3, own], links[2, own])
            order = bearings.argsort()
            turns = (bearings[order] + 2 * np.pi * np.array([[-1], [0], [1]])).ravel()
            first, last = turns.searchsorted(low - SLACK), turns.searchsorted(high + SLACK)
            counts = last - first
            spanned = np.arange(counts.sum()) + np.repeat(last - counts.cumsum(), counts)
            yield own[order].take(spanned, mode="wrap"), np.repeat(facing, counts)
