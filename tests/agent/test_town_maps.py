"""What the agent infers from a map of footprints: the roofs' heights, and the cells that it cannot fly through."""

import gymnasium as gym
import numpy as np
import pytest
import shapely
import torch

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import Links, ProbeLinks, Probes
from wd_lightning.agent.models.belief.refusals import Refusals
from wd_lightning.agent.models.belief.terms.buildings.term import SPANS, Buildings
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings
from wd_lightning.sim.airspace import PLANAR_MOVES
from wd_lightning.sim.town.town import Town
from wd_lightning.structure import Structure

ALTITUDE, MOVES = 6, torch.tensor(PLANAR_MOVES).float()
BLOCKS = [shapely.box(x, y, x + 3, y + 3) for x in range(2, 30, 8) for y in range(2, 30, 8)]
HEIGHTS = np.random.default_rng(0).permutation(np.geomspace(1, 5, len(BLOCKS)))
TOWN = Town(BLOCKS, HEIGHTS, 32)
ROOFS = TOWN.roofs_m(32, 128)
FOOTPRINTS = np.where(ROOFS, np.nan, 0)


def term_for(buildings, altitude=ALTITUDE):
    structure = Structure((0, 0), (32, 32), altitude=altitude, buildings=buildings)
    return Buildings(Task(gym.spaces.Box(-1, 1, (20,)), gym.spaces.Discrete(9), structure), ModelSettings())


def flown(seed):
    """Links to six outdoor users, which of them are blocked, and their gains with 4 dB of noise."""
    random = np.random.default_rng(seed)
    vehicle, users = random.uniform(0, 32, (600, 1, 2)), random.uniform(0, 32, (6000, 2))
    users = users[TOWN.outdoors(*users.T)][:3600].reshape(600, 1, 6, 2)
    blocked = TOWN.blocked(*np.moveaxis(users, -1, 0), vehicle[..., :1], vehicle[..., 1:], ALTITUDE, antenna_m=0)
    links = Links.of(torch.tensor(vehicle).float(), torch.tensor(users).float(), torch.ones(600, 1))
    return links, torch.tensor(blocked), torch.tensor(random.normal(-15.0 * blocked, 4)).float()


def misjudged(term):
    links, blocked, _ = flown(1)
    return float(((term.roofs.blockage(links) > 0) != blocked).float().mean())


def fitted(buildings):
    term, (links, _, gain_db) = term_for(buildings), flown(0)
    term.fit(links, gain_db)
    return term


def test_a_true_map_gives_the_line_of_sight_and_sharp_shadows():
    term = fitted(ROOFS)
    assert misjudged(term) < 0.03
    assert float(term.span) == pytest.approx(min(SPANS))


def test_unknown_heights_are_learned_from_the_gains():
    term = fitted(FOOTPRINTS)
    learned, built = ALTITUDE * term.roofs.heights.numpy(), ROOFS.ravel() > 0
    assert np.abs(np.log(learned[built] / ROOFS.ravel()[built])).mean() < 0.15
    assert misjudged(term) < 0.05 < 0.1 < misjudged(term_for(FOOTPRINTS))


def test_given_heights_stay_as_they_are():
    west = np.arange(128)[:, None] < 64
    term = fitted(np.where(west, ROOFS, FOOTPRINTS))
    assert ALTITUDE * term.roofs.heights.view(128, 128)[:64].numpy() == pytest.approx(ROOFS[:64])
    assert misjudged(term) < 0.05


def test_learned_heights_are_saved_and_do_not_move_to_another_town():
    weights, same, other = fitted(FOOTPRINTS).state_dict(), term_for(FOOTPRINTS), term_for(FOOTPRINTS[:64])
    for term in (same, other):
        term.load_state_dict(weights)
        term.roofs.refresh()
    assert misjudged(same) < 0.05
    assert not other.roofs.log_factors.any()
    same.roofs.forget()
    assert misjudged(same) == misjudged(term_for(FOOTPRINTS))


def test_learned_heights_hold_at_another_altitude():
    low, high = fitted(FOOTPRINTS), term_for(FOOTPRINTS, 2 * ALTITUDE)
    high.load_state_dict(low.state_dict())
    high.roofs.refresh()
    torch.testing.assert_close(2 * high.roofs.heights, low.roofs.heights)


def test_a_grid_of_places_is_read_as_each_place_is():
    roofs, users = term_for(ROOFS).roofs, torch.tensor([[[[1.0, 1], [17, 25]]]])
    offsets, own = torch.cartesian_prod(torch.arange(7.0) * 4, torch.arange(5.0) * 6), torch.ones(1, 1, 2)
    here, there = Links.of(own, users, torch.ones(1, 1)), own[:, :, None] + offsets
    grid, each = (ProbeLinks(here, Probes.at(offsets, torch.ones(35), shape), there) for shape in ((7, 5), (1, 1)))
    assert roofs.blockage(grid).equal(roofs.blockage(each)) and 0.1 < (roofs.blockage(grid) > 0).float().mean() < 0.9


def test_a_huge_map_is_read_as_a_small_one_is():
    assert misjudged(term_for(ROOFS.repeat(9, 0).repeat(9, 1))) < 0.03


def seen_from(cells, closed, cuts_corners):
    """The masks at these cells of an area of 9 × 9, of which some are `closed`."""
    own = torch.tensor(cells).float()[:, None]
    ends = [MOVES] if cuts_corners else [MOVES, MOVES * torch.tensor([1, 0]), MOVES * torch.tensor([0, 1])]
    refused = torch.stack([(own[:, :, None] + end == torch.tensor(cell)).all(-1) for end in ends for cell in closed])
    return Observation(own, None, None, 1 - refused.any(0).float())


def zones_after(seen, buildings=None):
    layout = Layout(Structure((0, 0), (8, 8), mask_size=9, buildings=buildings), 9, False)
    lattice, zones = Lattice(layout, MOVES), Zones(layout, 9)
    zones.update(lattice, seen, None)
    zones.refresh(lattice)
    return lattice, zones


def is_closed(zones, cell, move):
    return bool(zones.closed_at(torch.tensor(cell).float())[PLANAR_MOVES.index(move)])


@pytest.mark.parametrize("cuts_corners", [False, True])
def test_corners_are_cut_only_where_the_masks_have_allowed_it(cuts_corners):
    _, zones = zones_after(seen_from([(3, 4)], [(4, 4)], cuts_corners))
    assert is_closed(zones, (5, 4), (-1, 0))
    assert is_closed(zones, (5, 4), (-1, 1)) != cuts_corners
    assert not is_closed(zones, (4, 6), (0, -1))  # to be refused a corner says nothing of the cell beyond it


def test_a_flight_does_not_take_a_refused_corner_for_a_closed_cell():
    seen = seen_from([(3, 4)], [(4, 4)], cuts_corners=False)
    lattice, zones = zones_after(seen)
    refusals = Refusals(lattice, zones.flanks)
    refused = refusals.update(torch.zeros(1, refusals.size), seen)
    assert refusals.at(refused, torch.tensor([[[[4.0, 3], [4, 4], [4, 5]]]])).flatten().tolist() == [0, 1, 0]


def test_one_refusal_closes_a_whole_tower_but_not_its_low_neighbour():
    footprints = np.zeros((80, 80))
    footprints[27:43, 27:53] = np.nan  # a tower over the cells (3, 3) to (4, 5)
    footprints[27:43, 54:73] = np.nan  # a low building over (3, 5) to (4, 7)
    tower = [(x, y) for x in (3, 4) for y in (3, 4, 5)]
    seen = seen_from([(2, 4)], tower, cuts_corners=True)
    (_, mapped), (_, unmapped) = zones_after(seen, footprints), zones_after(seen)
    assert is_closed(mapped, (5, 4), (-1, 0))
    assert not is_closed(unmapped, (5, 4), (-1, 0))
    assert not is_closed(mapped, (5, 7), (-1, 0))


def test_a_building_that_was_flown_over_is_not_blamed_for_a_zone():
    footprints = np.zeros((80, 80))
    footprints[27:63, 27:53] = np.nan
    _, zones = zones_after(seen_from([(3, 4)], [(4, 4)], cuts_corners=True), footprints)
    assert not is_closed(zones, (7, 4), (-1, 0))
