"""How the default agent, which chooses among compass moves, steers a vehicle whose actions are a Box.

It is not told what the controls mean. It fits two laws of motion to a few steps flown at random, keeps the one that
explains them, and solves that for the controls that make each move.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import permutations, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import least_squares

from wd_lightning.agent.task import Task
from wd_lightning.errors import UserError
from wd_lightning.structure import COMPASS, Structure

Motion = Callable[[np.ndarray], np.ndarray]
"""From controls, (..., 1 or 2), to the move that they make, (...), as x + iy."""
UNEXPLAINED = 0.35
"""A law is refused if its median error is over this share of the usual move."""
LEAST_EFFECT = 0.05
"""A control is not one of motion if, from its middle to a bound, it changes no move by this share of the longest."""
GRID = np.linspace(-1, 1, 121)
GENERAL = "Train it with --config general, the agent for any actions"


def obstacle_to_steering(task: Task) -> str | None:
    """Why a task with a structure and controls cannot be flown by compass moves, if its spaces show that."""
    assert task.structure
    if task.actions > 1:
        return "its actions have a discrete part beside the Box"
    if task.controls == 3 and not task.structure.signal_inputs:
        return (
            "its 3 controls are one more than a velocity, or a heading and a speed. The third can be a climb only if "
            "the structure has the altitude as its first status value, and signal_inputs of at least 1"
        )
    if task.controls > 3:
        return f"its {task.controls} controls are more than a velocity, or a heading and a speed, and a climb"
    return None


def steered(task: Task, controls: np.ndarray, changes: np.ndarray) -> Task:
    """The task with a steering, found from steps that no bound of the area has cut short.

    Args:
        controls: (n, controls), from −1 to 1.
        changes: (n, 2 + status), what they did to the vehicle.
    """
    assert task.structure
    climb = _climbing_control(controls, changes[:, 2]) if task.controls == 3 else None
    planar = [column for column in range(task.controls) if climb is None or column != climb[0]]
    motion = _fitted_motion(controls[:, planar], changes[:, 0] + 1j * changes[:, 1])
    table = _compass_controls(motion, len(planar), task.structure)
    if climb:
        if len(table) < len(COMPASS):
            raise UserError(f"the default agent climbs on the spot, and this vehicle cannot hover. {GENERAL}")
        column, upward = climb
        table = np.insert(np.vstack([table, table[:1], table[:1]]), column, [0] * len(table) + [upward, -upward], 1)
    return with_steering(task, table.round(4) + 0.0)


def with_steering(task: Task, table: ArrayLike) -> Task:
    """The task with these controls for its moves, and with symmetries that say what each move becomes.

    `table` has a row for each move of the `COMPASS`, or for all but the hover, and then any climb and descent.
    """
    assert task.structure
    rows, climbs = np.asarray(table, float).tolist(), [(0, 0, 1), (0, 0, -1)] * (task.codec.controls == 3)
    moves = [*((x, y, 0) for x, y in COMPASS), *climbs][-len(rows) :]

    def images(matrix: ArrayLike) -> tuple[int, ...]:
        return tuple(moves.index(tuple(np.r_[np.dot(matrix, (x, y)), z])) for x, y, z in moves)

    symmetries = tuple(replace(each, actions=images(each.matrix)) for each in task.structure.symmetries)
    structure = replace(task.structure, symmetries=symmetries)
    return replace(task, structure=structure, steering=tuple(map(tuple, rows)))


def _velocity(parameters: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """move = a u₁ + b u₂, cut to a greatest speed, + a drift"""
    (a, b, drift), fastest = parameters[:3] + 1j * parameters[3:6], abs(parameters[6])
    move = a * controls[..., 0] + b * controls[..., 1]
    return move * np.minimum(1, fastest / np.maximum(np.abs(move), 1e-12)) + drift


def _heading(columns: tuple[int, ...], parameters: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """move = (v + w u₂) exp(i (θ + φ u₁)) + a drift, where the `columns` say which are u₁ and, if there is one, u₂"""
    speed, throttle, heading, turn, *drift = parameters
    if len(columns) > 1:
        speed = speed + throttle * controls[..., columns[1]]
    return speed * np.exp(1j * (heading + turn * controls[..., columns[0]])) + complex(*drift)


def _fitted_motion(controls: np.ndarray, moves: np.ndarray) -> Motion:
    """By robust least squares, since a wall or a teammate may have held some of the moves back."""
    usual = float(np.sqrt(np.mean(np.abs(moves) ** 2)))
    moves, count = moves / usual, controls.shape[1]
    starts: list[tuple[Callable[..., np.ndarray], list[float]]] = []
    if count == 2:
        linear = np.linalg.lstsq(np.c_[controls, np.ones(len(moves))], moves)[0]
        starts += [(_velocity, [*linear.real, *linear.imag, fastest]) for fastest in (1e3, np.median(np.abs(moves)))]
    for columns, turn in product(permutations(range(count)), np.pi * np.array([-2, -1, 1, 2])):
        heading = float(np.angle(np.sum(moves * np.exp(-1j * turn * controls[:, columns[0]]))))
        starts.append((partial(_heading, columns), [1, 0, heading, turn, 0, 0]))

    def errors(parameters: np.ndarray, law: Callable[..., np.ndarray]) -> np.ndarray:
        return (law(parameters, controls) - moves).view(float)

    fits = [(least_squares(errors, start, loss="arctan", f_scale=0.3, args=[law]), law) for law, start in starts]
    # Of equal fits the first is taken. It has no greatest speed, which would otherwise be put at the fastest step seen.
    least = min(fit.cost for fit, _ in fits)
    best, law = next(pair for pair in fits if pair[0].cost <= 1.01 * least + 1e-9)
    best = least_squares(errors, best.x, loss="arctan", f_scale=4 * np.median(np.abs(best.fun)) + 1e-6, args=[law])
    if np.median(np.abs(best.fun.view(complex))) > UNEXPLAINED:
        raise UserError(
            "the default agent steers by a velocity, or by a heading and a speed, and neither explains how this "
            f"vehicle moved. An acceleration or a rate of turn would not. {GENERAL}"
        )
    return lambda at: usual * law(best.x, at)


def _climbing_control(controls: np.ndarray, climbs: np.ndarray) -> tuple[int, float]:
    """The control that changes the first status value, and the sign that raises it."""
    changed = climbs != 0
    agreement = np.sign(climbs[changed]) @ np.sign(controls[changed]) / max(1, changed.sum())
    if abs(agreement[column := int(np.abs(agreement).argmax())]) < 0.9:
        raise UserError(f"the default agent takes a third control for a climb, and none of these is one. {GENERAL}")
    if _climbs_with_speed(controls[changed], climbs[changed], column):
        raise UserError(
            "the default agent climbs on the spot, and this vehicle's climb depends on another control too, as with an "
            f"angle of elevation and a speed. {GENERAL}"
        )
    return column, float(np.sign(agreement[column]))


def _climbs_with_speed(controls: np.ndarray, climbs: np.ndarray, column: int) -> bool:
    """Whether climb = u (a + b · the other controls), where u is that of the `column`, fits far better than b = 0."""
    own = controls[:, [column]]
    terms = np.c_[own, own * np.delete(controls, column, 1)]
    (plain, plain_error, *_), (_, error, *_) = (np.linalg.lstsq(each, climbs) for each in (own, terms))
    rounding = 1e-3 * np.square(own @ plain).sum()
    return len(climbs) >= 3 * terms.shape[1] and bool(plain_error.sum() > 3 * error.sum() + rounding)


def _compass_controls(motion: Motion, count: int, structure: Structure) -> np.ndarray:
    """(moves, count): the controls for each move of the `COMPASS`, but for a hover that the vehicle cannot make.

    Each is as fast as can be. But routes, tours and masks need the moves to end on a lattice, so there a move along
    an axis is slowed to match a diagonal one.
    """
    grid = np.array(list(product(GRID, repeat=count)))
    flown, headings = motion(grid), np.array([complex(*move) for move in COMPASS[1:]])
    along = flown / headings[:, None]
    reach = (along.real - 3 * np.abs(along.imag)).argmax(1)
    strides = along.real[np.arange(len(headings)), reach]
    if strides.min() < strides.max() / 4:
        raise UserError(f"the default agent needs a vehicle that can fly every way, and this one cannot. {GENERAL}")
    by_control = flown.reshape([len(GRID)] * count)
    effects = [np.abs(by_control - by_control.mean(axis, keepdims=True)).max() for axis in range(count)]
    if min(effects) < LEAST_EFFECT * np.abs(flown).max():
        raise UserError(
            "one of the controls does not move the vehicle over the ground, as a power beside a heading would not, and "
            f"the default agent would never learn to set it. {GENERAL}"
        )
    if structure.goal or structure.user_values or structure.mask_size:
        strides[:] = strides.min()
    table = []
    for wanted in (0, *(strides * headings)):
        start = grid[np.abs(flown - wanted).argmin()]
        exact = least_squares(lambda at, to=wanted: (motion(at[None]) - to).view(float), start, bounds=(-1, 1))
        table.append(exact.x if np.abs(motion(start) - wanted) > 1e-3 * strides.min() else start)
    hovers = np.abs(motion(table[0])) < strides.min() / 4 or structure.mask_size
    return np.array(table if hovers else table[1:])
