"""The reward of a declared objective: its own `step`, on rates that are learned from the gains."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent import runtime
from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.rewards import serving
from wd_lightning.agent.models.belief.rewards.base import RewardModel, RewardSteps, efforts, over_places
from wd_lightning.agent.models.belief.rewards.serving import LANDED_DB, NEPERS_PER_DB, Teammates
from wd_lightning.agent.records import each
from wd_lightning.objectives import Objective
from wd_lightning.objectives.checked import CheckedObjective

FITTED_LINKS = 8000
"""The curve is fitted to an even sample of steps that has about this many links."""
RATES_MBPS = tuple(np.geomspace(1e-3, 1e4, 73))
"""What the usual gain may give. Each is 1.25 times the last, as only a narrow range of them explains a threshold."""
SINRS_DB = (5.0, -10.0, 20.0, 35.0)
"""Of the usual gain. The first is tried with every rate, and the others with the best few rates."""
BEST_RATES = 4
RATE_ERRORS = (0.9, 1.0, 1.1)
"""No curve gives the rates exactly, so a fit is judged by its mean error with the rates times each of these."""
REWARD_BOUND, VALUE_BOUND = 3.0, 0.3
"""In deviations, where an error begins to count less. One that misjudges a threshold may be of any size."""
MOST_ITERATIONS = 12
DIFFERENCE = 0.05
"""The step of the finite differences, in a `RateCurve`'s units. It is wide, as an objective may have jumps."""
WORST_ERROR = 1e6
PRIOR_WEIGHTS = np.array([1e-4, 1e-4, 1e-2, 1e-2, 1e-4])
"""Of each parameter's distance from its usual value, against errors of one deviation. They settle what data cannot."""
CONSTANT_WEIGHT = 0.01
"""Likewise of the constant, in deviations of the reward, so that a large one does not offset far too high rates."""


class RateCurve(NamedTuple):
    """rate = scale × ln(1 + SINR^slope) / load^sharing, in Mbit/s. It rises with the gain, whatever its parameters.

    With a slope and a sharing of 1 it is Shannon's rate in a band that the users of one vehicle split evenly. Gains
    are in nepers here, so that all five parameters are of a like size.
    """

    log_scale: Tensor
    noise: Tensor
    """The gain at which the SINR is 1, with no interference."""
    log_slope: Tensor
    sharing: Tensor
    knee: Tensor
    """The teammates' gain that interferes as much as the noise does."""


class DeclaredReward(RewardModel):
    """(reward, values′) = objective.step(rates(gains), values, present), plus a constant such as a hover's cost.

    The rates are never observed. Their curve is the one that, through the objective, best gives the real rewards and
    the real changes of the users' values. It is found by finite differences, so the objective needs no gradient.
    """

    needs_all_users = True
    curve: Tensor
    """(5,): a `RateCurve`."""
    constant: Tensor
    scaled = False
    """Whether the reward may be a multiple of the objective's, which `scale` then is."""
    scale: Tensor

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective
        self.unchecked = objective.unchecked if isinstance(objective, CheckedObjective) else objective
        """For an export, which has no values to check, and for the search, which tries absurd rates too."""
        self.register_buffer("curve", torch.tensor([0.0, 0.0, 0.0, 1.0, 0.0]))
        self.register_buffer("constant", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()), persistent=self.scaled)

    def _objective(self, checked: bool) -> Any:
        return self.objective if checked and runtime.has_values() else self.unchecked

    def _power(self, gain_db: Tensor) -> Tensor:
        return serving.relative_power(gain_db, RateCurve(*self.curve.unbind()).knee / NEPERS_PER_DB)

    def teammates(self, gain_db: Tensor) -> Teammates | None:
        return serving.teammates_of(self._power(gain_db)) if gain_db.shape[1] > 1 else None

    def rates(self, gain_db: Tensor, present: Tensor, teammates: Teammates | None, tie_db: float) -> Tensor:
        """Each user's rate in Mbit/s, of the gains' shape, (n, vehicles, users, ...). `present` has the first three."""
        curve, present = RateCurve(*self.curve.unbind()), present.float()
        if teammates is None:
            log_sinr = NEPERS_PER_DB * gain_db - curve.noise
            log_load = over_places(present.sum(2, keepdim=True).clamp(min=1).log(), gain_db)
        else:
            served = serving.service(self._power(gain_db)[..., None].flatten(3), present[..., None], teammates, tie_db)
            log_sinr, log_load = (part.view_as(gain_db) for part in served)
            log_sinr = log_sinr + curve.knee - curve.noise
        efficiency = F.softplus(curve.log_slope.exp() * log_sinr)
        return efficiency * ((curve.log_scale - curve.sharing * log_load).exp() * over_places(present, gain_db))

    def _step(
        self,
        rates_mbps: Tensor,
        present: Tensor,
        values: Tensor | None,
        teammates: Teammates | None,
        checked: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """The objective's `step` at each place, for which the users' axis is moved from the third to the last."""
        places = (None,) * (rates_mbps.ndim - 3)
        rates_mbps = rates_mbps.movedim(2, -1)
        values = rates_mbps[..., None][..., :0] if values is None else values[:, :, *places]
        present = present[:, :, *places].expand_as(rates_mbps)
        return self._objective(checked).step(rates_mbps, values.expand(*rates_mbps.shape, -1), present)

    def forward(self, gain_db: Tensor, seen: Observation, teammates: Teammates | None) -> Tensor:
        """The objective's reward at each place, with the users' values as they are now."""
        earned, _ = self._step(self._rates_seen(gain_db, seen, teammates), seen.present, seen.values, teammates)
        return self.scale * earned.float() + self.constant

    def _rates_seen(self, gain_db: Tensor, seen: Observation, teammates: Teammates | None) -> Tensor:
        """In a fleet, a vehicle that has measured no gain is taken to have landed."""
        if teammates is not None:
            gain_db = gain_db.masked_fill(over_places(seen.silent[..., None], gain_db), LANDED_DB)
        return self.rates(gain_db, seen.present, teammates, serving.TIE_DB)

    def next_values(self, gain_db: Tensor, seen: Observation, teammates: Teammates | None) -> Tensor | None:
        """The values that the objective's `step` gives."""
        if seen.values is None:
            return None
        rates_mbps, first = self._rates_seen(gain_db, seen, teammates), teammates and serving.first_vehicle(teammates)
        # A user has one set of values, whichever vehicle observes it.
        _, values = self._step(rates_mbps[:, :1], seen.present[:, :1], seen.values[:, :1], first)
        return values.float().expand_as(seen.values)

    # For whole imagined flights, which need each link's rate apart from the others.

    def link_rates(self, gain_db: Tensor, present: Tensor) -> Tensor:
        """What a lone vehicle's links would give, at gains of shape (n, users, places). `present` is (n, users)."""
        return self.rates(gain_db[:, None], present[:, None], None, serving.TIE_DB)[:, 0]

    def benefits(self, links: Tensor, values: Tensor, present: Tensor) -> Tensor:
        """(n, users, places): what each of the `link_rates` is worth to its own user, in any unit."""
        return links

    def finishes(self, links: Tensor, values: Tensor, present: Tensor) -> Tensor:
        """(n, users, places): whether one step at each of the `link_rates` is known to end its user's wait."""
        return torch.zeros_like(links, dtype=torch.bool)

    def step_of_links(self, links: Tensor, values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The objective's reward and values from `link_rates`, (..., vehicles, users).

        A fleet is taken to split the users evenly, and not to interfere.
        """
        rates_mbps = links.amax(-2) * links.shape[-2] ** RateCurve(*self.curve.unbind()).sharing
        earned, values = self.unchecked.step(rates_mbps, values, present.expand_as(rates_mbps))
        return earned.float(), values.float()

    def waiting(self, values: Tensor) -> Tensor:
        """See `Objective.waiting`."""
        return self._objective(checked=True).waiting(values)

    # Learning.

    def _telling(self, steps: RewardSteps) -> Tensor:
        """(n,): the steps that it is fitted to."""
        return steps.usable[:, -1]

    def _usual_db(self, gain_db: Tensor, change: Tensor | None) -> Tensor:
        """The gain about which the curve is sought, from users' gains, (m,), and their values' changes, (m, ...)."""
        return gain_db.median()

    def fit(self, steps: RewardSteps) -> None:
        """By nonlinear least squares in the curve. The moves' weights and the constant are solved for in each trial."""
        (usable,) = self._telling(steps).nonzero().T
        if not len(usable):
            return
        every = -(-len(usable) * steps.gain_db[0, 0].numel() // FITTED_LINKS)
        steps = each(lambda part: part[usable[::every]], steps)
        gain_db, present, reward = steps.gain_db[:, -1], steps.present[:, -1, :1] > 0, steps.reward[:, -1]
        design = F.pad(efforts(steps.move[:, -1]).sum(1), (0, 1), value=1.0).cpu().double()
        solver = torch.linalg.solve(design.T @ design + 1e-3 * torch.eye(4, device="cpu"), design.T)
        before = None if steps.values is None else steps.values[:, :1]
        change = None if steps.values is None else steps.values.diff(dim=1)[present]
        usual = NEPERS_PER_DB * float(self._usual_db(gain_db.amax(1, keepdim=True)[present], change))

        def errors(curve: np.ndarray) -> np.ndarray:
            """Of the rewards and of the values, each in its deviation and as a mean. It sets the model's tensors."""
            self.curve.copy_(torch.from_numpy(curve))
            teammates = self.teammates(gain_db)
            teammates = teammates and serving.first_vehicle(teammates)
            rates_mbps = self.rates(gain_db[:, :1], present, teammates, serving.EXACT_TIE_DB)
            rates_mbps = rates_mbps[..., None] * rates_mbps.new_tensor(RATE_ERRORS)
            earned, values = self._step(rates_mbps, present, before, teammates, checked=False)
            if self.scaled:
                self.scale.copy_(_slope(earned[:, 0].mean(1), reward))
            unexplained = (reward[:, None] - self.scale * earned[:, 0]).cpu().double()
            linear = solver @ unexplained.mean(1)
            self.move_weights.copy_(linear[:3])
            self.constant.copy_(linear[3])
            parts = [_bounded(unexplained - (design @ linear)[:, None], reward, REWARD_BOUND)]
            parts.append(CONSTANT_WEIGHT * linear[3:] / _deviation(reward))
            if steps.values is not None and change is not None:
                error = (values.movedim(2, 3) - steps.values[:, 1:, :, None])[present]
                parts.append(_bounded(error, change, VALUE_BOUND))
            prior = PRIOR_WEIGHTS * (curve - [0, usual, 0, 1, usual])
            return np.concatenate(
                [torch.cat(parts).nan_to_num(WORST_ERROR).clamp(-WORST_ERROR, WORST_ERROR).numpy(), prior]
            )

        last, load = self.curve.cpu().double().numpy().copy(), float(present.sum()) / gain_db[..., 0].numel()
        unit = 1.0 if change is None else max(1.0, float(change.abs().max()) / 100)  # as where data is in bits
        start = _best_start(lambda curve: np.square(errors(curve)).sum(), last, usual, load, unit)

        def jacobian(curve: np.ndarray) -> np.ndarray:
            shifts = DIFFERENCE * np.eye(len(curve))
            return np.stack([errors(curve + shift) - errors(curve - shift) for shift in shifts], 1) / (2 * DIFFERENCE)

        bounds = [-15, usual - 25, -2, 0, usual - 15], [30, usual + 15, 2, 2, usual + 15]
        errors(least_squares(errors, start.clip(*bounds), jacobian, bounds, max_nfev=MOST_ITERATIONS).x)


def _best_start(
    misfit: Callable[[np.ndarray], float], last: np.ndarray, usual: float, load: float, unit: float
) -> np.ndarray:
    """The last fit's curve, or a better one of Shannon's for the `usual` gain, in nepers, and a vehicle's `load`.

    The rates that are tried are RATES_MBPS times the `unit`.
    """

    def through(rate_mbps: float, sinr_db: float) -> np.ndarray:
        # scale = rate × load / ln(1 + SINR)
        log_sinr = NEPERS_PER_DB * sinr_db
        return np.array([np.log(unit * rate_mbps * load / np.logaddexp(0, log_sinr)), usual - log_sinr, 0, 1, usual])

    rates_mbps = sorted(RATES_MBPS, key=lambda rate: misfit(through(rate, SINRS_DB[0])))[:BEST_RATES]
    return min([last, *itertools.starmap(through, itertools.product(rates_mbps, SINRS_DB))], key=misfit)


def _slope(earned: Tensor, reward: Tensor) -> Tensor:
    """The ratio of their deviations. Unlike a regression's slope, it does not shrink while `earned` is far off."""
    return torch.where(
        (earned.std(correction=0) > 0) & (reward.std(correction=0) > 0), reward.std() / earned.std(), 1.0
    )


def _bounded(error: Tensor, target: Tensor, bound: float) -> Tensor:
    """Errors, (n, RATE_ERRORS, ...), in predicting a target, (n, ...), as one flat tensor on the CPU."""
    # e = mean over RATE_ERRORS of bound × arctan(error / (bound × deviation)) / √n
    bounded = bound * (error.cpu() / (bound * _deviation(target))).atan()
    return bounded.mean(1).flatten().double() / len(error) ** 0.5


def _deviation(values: Tensor) -> Tensor:
    """Along the first axis, on the CPU. Of values that hardly vary it is a share of their size, or else 1."""
    deviation = values.std(0, correction=0).maximum(0.01 * values.abs().mean(0)).cpu()
    return deviation.where(deviation > 0, 1.0)
