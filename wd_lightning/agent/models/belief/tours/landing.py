"""How long a vehicle may still fly, where its flight may safely end, and which action ends it. All are learned."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.records import Episodes, each

MOST_PADS = 64
STEADY_SHARE, STEADY_ERROR = 0.8, 0.1
"""A status value is a clock if, in this share of the moves, it changes as usual to within this share."""
CRASH_DEVIATIONS = 2.0
"""An end is a crash if it earns so many deviations less than any ordinary step."""
MOST_SCATTERED = 0.3
"""If a greater share of the safe ends were each far from all others, flights are taken to end anywhere."""
EXPLAINED = 0.8
"""A penalty at the end is for what the users have left, if that explains this share of its variance."""
TIMED_SHARE = 0.25
"""Episodes have a time limit of their own if this share ended at the greatest length, with the clock unspent."""
LONGEST_DETOUR = 14
"""The way home may be so many steps longer than over open ground."""
UNLIMITED = 1e6


class Landing(nn.Module):
    drain: Tensor
    """(status,): the most that a move changes each value that runs down or up like a clock, and 0 for the others."""
    pads: Tensor
    """(MOST_PADS, 2): the x and y at which flights have safely ended. The first `pad_count` hold."""
    pad_count: Tensor
    lands: Tensor
    """(actions,): true for one that ends the flight."""
    tried: Tensor
    """(actions,): true for one that has been taken where a flight might end."""
    has_crashed: Tensor
    """Whether a flight has ever ended with a penalty. If none has, the mask sees to the way home."""
    flies_unheard: Tensor
    """Whether a vehicle has moved while it heard no one. Until then, one of a fleet that hears no one has landed."""
    shares_cells: Tensor
    """Whether two vehicles have flown on one node. Until then, they keep out of each other's way."""
    steps: Tensor
    """How long an episode may last, whatever the clocks say."""

    def __init__(self, layout: Layout, actions: int) -> None:
        super().__init__()
        self.layout = layout
        self.register_buffer("drain", torch.zeros(layout.structure.status_size))
        self.register_buffer("pads", torch.zeros(MOST_PADS, 2))
        self.register_buffer("pad_count", torch.tensor(0))
        for name in ("lands", "tried"):
            self.register_buffer(name, torch.zeros(actions, dtype=torch.bool))
        for name in ("has_crashed", "flies_unheard", "shares_cells"):
            self.register_buffer(name, torch.tensor(False))
        self.register_buffer("steps", torch.tensor(UNLIMITED))

    def forget(self) -> None:
        """Another town has other pads."""
        self.pad_count.zero_()

    def known_pads(self) -> Tensor:
        """(pads, 2): the declared goal, or else those that were learned."""
        goal = self.layout.structure.goal
        return self.pads.new_tensor([goal]) if goal else self.pads[: int(self.pad_count)]

    def is_flying(self, seen: Observation, lattice: Lattice) -> Tensor:
        """(n, vehicles): false for one that its mask lets make no move, and in a fleet for one that hears nothing."""
        flying = ~seen.silent | self.flies_unheard | (seen.own.shape[1] == 1)
        if seen.allowed.shape[-1]:
            flying = flying & ((seen.allowed > 0.5) & lattice.steps.any(-1)).any(-1)
        return flying

    def _steps_by_clock(self, own: Tensor) -> Tensor:
        bound = torch.where(self.drain < 0, self.layout.low[2:], self.layout.high[2:])
        steps = torch.where(self.drain != 0, (bound - own[..., 2:]) / self.drain, UNLIMITED)
        return (F.pad(steps, (0, 1), value=UNLIMITED).amin(-1) + 0.25).floor()

    def steps_left(self, own: Tensor, time: Tensor) -> Tensor:
        """(n, vehicles), from x, y and status, (n, vehicles, 2 + status), and the observation's number, (n, 1)."""
        return self._steps_by_clock(own).minimum((self.steps - time + 1).clamp(min=1))

    def has_time_to_spare(self, seen: Observation, time: Tensor, lattice: Lattice) -> Tensor:
        """(n, vehicles): whether a move that the mask refuses is surely refused for its place, and not for the time."""
        pads = self.known_pads()
        away = ((seen.position[..., None, :] - pads) / lattice.strides[:2]).abs()
        away = away.amax(-1) if lattice.steps[:, :2].all(-1).any() else away.sum(-1)
        needed = away.amin(-1) + LONGEST_DETOUR if len(pads) else sum(lattice.nodes[:2])
        return self.steps_left(seen.own, time) > needed

    def fit(self, batch: Episodes, lattice: Lattice, longest: Tensor) -> None:
        """To the last step of each run. `longest` is the most steps that an episode has had."""
        runs = self.layout.split(batch.observation[:, -2:])
        before, after = each(lambda part: part[:, 0], runs), each(lambda part: part[:, 1], runs)
        action, reward, age = batch.action[:, -1].view(len(batch.age), -1), batch.reward[:, -1], batch.age[:, -1:]
        self._fit_fleet(before, after, lattice)
        flew, episode = self.is_flying(before, lattice), batch.episode[:, -1:]
        self._fit_clocks((after.own - before.own)[flew], action[flew], lattice)

        # The replay does not mark a truncation, but it comes at the greatest length.
        terminated, at_limit = batch.terminated[:, -1:] > 0, (age + 1 >= longest) & (episode < episode.max())
        cut_short = int((at_limit & flew & (self._steps_by_clock(after.own) > 1)).any(1).sum())
        timed = cut_short >= max(1 + int(self.drain.any()), TIMED_SHARE * (len(episode.unique()) - 1))
        self.steps.fill_(float(longest) if timed else UNLIMITED)

        ended = flew & (
            terminated | (at_limit & (self.steps_left(before.own, age + 1) <= 1)) | ~self.is_flying(after, lattice)
        )
        is_end, is_ordinary = ended.any(1), ~(ended.any(1) | (age[:, 0] + 1 >= longest))
        if not is_ordinary.any():
            return
        assert after.values is not None
        ordinary, left_over = reward[is_ordinary], after.values[:, 0].sum((1, 2))
        reward = reward - _slope(left_over[is_end], reward[is_end]) * left_over
        crash = (reward < ordinary.min() - CRASH_DEVIATIONS * ordinary.std(correction=0))[:, None]
        self.has_crashed.copy_((ended & crash).any() | (self.has_crashed & (self.pad_count > 0) & (episode.min() > 0)))
        ends, starts = after.position[ended & ~crash], before.position[flew & (age == 0)]

        # Any action ends a flight whose time is up, and a mask may ground a vehicle a little sooner.
        left = self.steps_left(before.own, age + 1)
        tried = flew & (left > 1) & ((left > LONGEST_DETOUR) | after.silent | terminated | ~ended)
        tried[tried.clone()] = _is_among(before.position[tried], torch.cat([ends, starts, self.known_pads()]), lattice)
        self._fit_lands(action[tried], (ended & ~crash)[tried], lattice)

        # A mask may say where the pads are, by offering to land there, or that there are some, by refusing to stay.
        allowed, stays = before.allowed > 0.5, ~lattice.steps.any(-1)
        offered = allowed[..., self.lands].any(-1) if allowed.shape[-1] else flew
        hurried = allowed.shape[-1] and (flew & ~allowed[..., stays].any(-1)).any()
        if self.lands.any() and (flew & ~offered).any():
            self._keep_pads(before.position[flew & offered])
        elif self.has_crashed or hurried:
            self._infer_pads(ends, starts, after.position[ended & crash], lattice)
        elif not allowed.shape[-1]:
            self.forget()

    def _fit_fleet(self, before: Observation, after: Observation, lattice: Lattice) -> None:
        """From the observations before and after (steps,) actions."""
        moved = ((after.position - before.position).abs() > lattice.strides[:2] / 2).any(-1)
        self.flies_unheard |= (before.silent & moved).any()
        together = ((before.position[:, None] - before.position[:, :, None]).abs() < lattice.strides[:2] / 2).all(-1)
        self.shares_cells |= (together & moved[:, None] & moved[..., None]).triu(1).any()

    def _fit_lands(self, action: Tensor, ended: Tensor, lattice: Lattice) -> None:
        """From (steps,) actions that were taken where flights begin or end, and whether each safely ended one."""
        taken = action[:, None] == torch.arange(len(self.lands), device=action.device)
        tries, landings, stays = taken.sum(0), (taken & ended[:, None]).sum(0), ~lattice.steps[:, :2].any(-1)
        self.tried |= tries > 0
        known = torch.where(tries > 0, 2 * landings > tries, self.lands) & self.tried & stays
        # One that has only crashed, and knows no way to land, tries the actions that it has not.
        self.lands.copy_(known if known.any() else stays & ~self.tried & self.has_crashed)

    def _fit_clocks(self, change: Tensor, action: Tensor, lattice: Lattice) -> None:
        """From what (steps,) actions did to the vehicles, (steps, 2 + status)."""
        moving = lattice.steps[:, :2].any(-1)
        if not (moved := moving[action]).any():
            return
        usual, effects = lattice.effects[action[moved], 2:], lattice.effects[moving, 2:]
        steady = ((change[moved, 2:] - usual).abs() <= STEADY_ERROR * usual.abs()).float().mean(0) >= STEADY_SHARE
        most = effects.amin(0) * (effects < 0).all(0) + effects.amax(0) * (effects > 0).all(0)
        self.drain.copy_(most * steady)

    def _infer_pads(self, ends: Tensor, starts: Tensor, crashes: Tensor, lattice: Lattice) -> None:
        """From where flights safely ended, where they began, and where they crashed, each (flights, 2)."""
        if not (len(ends) or self.has_crashed):
            return
        near = ((ends[:, None] - torch.cat([ends, starts])).abs() < 1.5 * lattice.strides[:2]).all(-1)
        if not self.has_crashed and (near.sum(1) == 1).float().mean() > MOST_SCATTERED:
            self.forget()
            return
        # A vehicle keeps to the pads that it knows. If those are where flights begin, the other starts may be pads too.
        if 2 * near[:, len(ends) :].any(1).sum() >= len(ends):
            ends = torch.cat([ends, starts[~_is_among(starts, crashes, lattice)] if len(ends) else starts])
        self._keep_pads(ends)

    def _keep_pads(self, places: Tensor) -> None:
        """The commonest of the places, (flights, 2)."""
        places, counts = places.cpu().unique(dim=0, return_counts=True)
        places = places[counts.argsort(descending=True, stable=True)][:MOST_PADS]
        self.pads[: len(places)] = places
        self.pad_count.fill_(len(places))


def _slope(left_over: Tensor, reward: Tensor) -> float:
    """Of the last rewards against what the users had left, both (ends,). It is 0 unless that explains the rewards."""
    if len(reward) < 3:
        return 0.0
    (variance, covariance), (_, reward_variance) = torch.stack([left_over, reward]).double().cov().tolist()
    return covariance / variance if covariance**2 > EXPLAINED * variance * reward_variance > 0 else 0.0


def _is_among(places: Tensor, others: Tensor, lattice: Lattice) -> Tensor:
    """(places,): whether each of (places, 2) is on the node of any of the (others, 2)."""
    return ((places[:, None] - others).abs() < lattice.strides[:2] / 2).all(-1).any(-1)
