"""How imagined flights treat the links that may or may not carry an update."""

from types import SimpleNamespace

import pytest
import torch

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import Gains
from wd_lightning.agent.models.belief.rewards.scheduled import ScheduledReward
from wd_lightning.agent.models.belief.rewards.serving import NEPERS_PER_DB
from wd_lightning.agent.models.belief.tours.flights import Flights, Start, Tactic
from wd_lightning.agent.models.belief.tours.ground import Ground
from wd_lightning.agent.models.belief.tours.landing import Landing
from wd_lightning.agent.models.belief.tours.planner import Known, Tours
from wd_lightning.agent.models.belief.tours.search import PATIENT
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.objectives import objective_of
from wd_lightning.sim.airspace import PLANAR_MOVES
from wd_lightning.structure import Structure

MOVES = torch.tensor(PLANAR_MOVES).float()
NEEDED_DB = float(torch.tensor(1.0).expm1().log()) / NEPERS_PER_DB
"""Before it is fitted, the rate is ln(1 + gain), and an update takes a rate of 1."""


def imagined(second_user):
    """The cells and the waiting users of a flight from (0, 2) to a first user, who is heard at (6, 2) alone.

    The second is never made for. Its link is known to be weak but in the given cells: {cell: (margin, deviation)}.
    """
    layout = Layout(Structure((0, 0), (6, 4), user_values=1, objective="freshness"), 9, False)
    ground, zones = Ground(Lattice(layout, MOVES)), Zones(layout, 9)
    zones.refresh(ground.lattice)
    zones.told = True
    margin_db, deviation_db = torch.full((7, 5, 2), -40.0), torch.zeros(7, 5, 2)
    margin_db[6, 2, 0] = 10
    for (x, y), (margin, deviation) in second_user.items():
        margin_db[x, y, 1], deviation_db[x, y, 1] = margin, deviation
    gains = SimpleNamespace(moments=lambda *_: Gains(NEEDED_DB + margin_db.view(1, -1, 2), deviation_db.view(1, -1, 2)))
    reward = ScheduledReward(objective_of(RewardSettings(objective="freshness"), 2, torch.as_tensor))
    tours = Tours(ground, gains, reward, zones, None, Landing(layout, 9), None)

    one, ages = torch.ones(1, 1), torch.full((1, 2, 1), 10.0)
    seen = Observation(torch.tensor([[[0.0, 2]]]), torch.zeros(1, 1, 2, 2), None, None)
    start = Start(2 * one.long(), 50 * one, torch.zeros(1, 1, 9), ages, torch.ones(1, 2).bool(), one)
    maps = tours._maps(Known(seen, one, {}, None, None), start, torch.zeros(1, 1, 2))
    none = torch.zeros(1, 1, 2)
    track = Flights(
        ground, reward, maps, start, Tactic(torch.tensor([[[[0.0], [99]]]]), none, none + PATIENT, none)
    ).track()
    return [tuple(cell) for cell in ground.cells[track.node.flatten().long()].tolist()], track.waiting[0, 0]


@pytest.mark.parametrize("row", [1, 3])
def test_of_equally_short_ways_a_flight_takes_that_on_which_another_user_might_answer(row):
    cells, waiting = imagined({(1, row): (-2, 6), (0, 4): (10, 0)})
    assert cells[1] == (1, row)
    assert cells[6] == (6, 2)
    assert waiting[1].all()


@pytest.mark.parametrize(("deviation", "answers"), [(0.1, True), (6, False)])
def test_a_flight_counts_on_a_barely_strong_link_only_if_it_is_sure(deviation, answers):
    _, waiting = imagined({(3, y): (0.5, deviation) for y in range(5)})
    assert bool(waiting[1].all()) != answers
