"""Flights to compare an agent with. All keep to the zones, the battery and the way home.

A new baseline is a function in its family's module, and a row in `BASELINES`.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.errors import UserError
from wd_lightning.evaluation.baselines import greedy, simple
from wd_lightning.evaluation.baselines.best_response import best_response, retrace
from wd_lightning.evaluation.baselines.distance_only import distance_only, has_own_links
from wd_lightning.evaluation.baselines.k_means import k_means
from wd_lightning.evaluation.baselines.particle_filter import has_one_trackable_storm, particle_filter
from wd_lightning.evaluation.baselines.straight import straight
from wd_lightning.evaluation.baselines.visits import heuristics
from wd_lightning.evaluation.baselines.visits.estimated import EstimatedRound
from wd_lightning.evaluation.baselines.visits.heuristics import visitor
from wd_lightning.evaluation.baselines.visits.rounds import best_round
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.sim.optimum import has_optimum
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World

OPTIMUM, REFERENCE = "optimum", "best_response"
"""The gap is closed at the first where there is one, and elsewhere at the second."""
MPC_HORIZON, MPC_REPLAN_EVERY = 16, 4
MakeController = Callable[[World, Sequence[int]], Controller]
Plan = Callable[[Any], list[int]]
"""From what `hindsight_of` gives, to actions."""


class Baseline(NamedTuple):
    """Where it applies, and one of three ways to make its flights."""

    applies: Callable[[World], bool]
    controller: MakeController | None = None
    """Decides step by step. It is made anew for each batch, from the world and the episodes' seeds."""
    plan: Plan | None = None
    """Gives an episode's actions from its true rewards, which are worked out once for all such baselines."""
    improve: Callable[[World, Realisation, np.ndarray], np.ndarray] | None = None
    """Gives an episode's places, (steps, UAVs), from those of the baseline before it in the table. In each episode it
    keeps the best of that flight and of all the other baselines'."""
    always: bool = False
    """Whether it is flown even if only others are asked for."""
    on_request: Callable[[World], bool] = lambda world: False
    """Where it may be asked for by name, though it does not apply."""


def anywhere(world: World) -> bool:
    """True in every world."""
    return True


def alone(world: World) -> bool:
    """Whether one UAV serves all users at once."""
    return world.formation.count == 1 and serves_all(world)


def serves_all(world: World) -> bool:
    """Whether all users are served at once, and not one at a time."""
    return world.serves_all


def under(objective: str) -> Callable[[World], bool]:
    """The test of whether a world has this objective."""
    return lambda world: world.scenario.reward.objective == objective


def tsp_round(world: World, seeds: Sequence[int]) -> Controller:
    """Flies each episode's best travelling salesman's round."""
    return simple.planned(partial(best_round, world), retrace)


def memoryless(controller: Controller) -> MakeController:
    """For a controller that keeps nothing, so that one serves every batch."""
    return lambda world, seeds: controller


BASELINES = {
    "random": Baseline(anywhere, simple.random_moves, always=True),
    "hover": Baseline(anywhere, memoryless(simple.hover), always=True),
    "centroid": Baseline(alone, simple.centroid),
    "circle": Baseline(alone, simple.Circle),
    "storm_blind_greedy": Baseline(alone, memoryless(greedy.storm_blind)),
    "storm_aware_greedy": Baseline(alone, memoryless(greedy.storm_aware)),
    "particle_filter": Baseline(lambda world: alone(world) and has_one_trackable_storm(world), particle_filter),
    "distance_only": Baseline(
        lambda world: alone(world) and has_optimum(world) and has_own_links(world), distance_only
    ),
    "mpc": Baseline(
        lambda world: alone(world) and has_optimum(world) and world.airspace.constrained,  # or else greed does as well
        plan=lambda hindsight: hindsight.actions(MPC_HORIZON, MPC_REPLAN_EVERY),
    ),
    "nearest": Baseline(
        lambda world: world.scheduled and not under("freshness")(world), visitor(heuristics.nearness, by_distance=True)
    ),
    "best_cell_by_distance": Baseline(
        lambda world: under("collect")(world) and has_own_links(world),
        visitor(heuristics.data_per_step, by_distance=True),
    ),
    "best_cell": Baseline(under("collect"), visitor(heuristics.data_per_step)),
    "estimated_round": Baseline(
        lambda world: under("freshness")(world) and not world.scenario.channel.file,  # a table has no formula
        EstimatedRound,
    ),
    "oldest_first": Baseline(under("freshness"), visitor(heuristics.age)),
    "max_weight": Baseline(under("freshness"), visitor(heuristics.age_per_step)),
    "tsp_round": Baseline(lambda world: world.scheduled, tsp_round),
    "straight": Baseline(under("connected"), straight, always=True),
    OPTIMUM: Baseline(has_optimum, plan=lambda hindsight: hindsight.actions(), always=True),
    "k_means": Baseline(
        lambda world: world.formation.count > 1 and serves_all(world), k_means, always=True, on_request=serves_all
    ),
    REFERENCE: Baseline(lambda world: not has_optimum(world), improve=best_response, always=True),
}


def floor_of(world: World) -> str:
    """The baseline at which the gap opens. On the way to a goal, a random flight is too far behind to measure from."""
    return "straight" if world.scenario.connected else "random"


def baseline_names(world: World, wanted: Collection[str] | None = None) -> list[str]:
    """Those that are `wanted`, with those that are always flown, in the table's order. None asks for all that apply."""
    asked = set(wanted or ())
    known = [name for name, row in BASELINES.items() if row.applies(world) or (name in asked and row.on_request(world))]
    if unknown := asked - set(known):
        raise UserError(f"baselines: no {', '.join(sorted(unknown))} here; there are {', '.join(known)}")
    return [name for name in known if wanted is None or name in asked or BASELINES[name].always]
