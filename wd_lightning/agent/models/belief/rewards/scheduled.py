"""The reward of a declared objective in which each vehicle hears one user at a time, such as `collect`."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.models.belief.rewards.base import RewardSteps, over_places
from wd_lightning.agent.models.belief.rewards.declared import DeclaredReward, RateCurve
from wd_lightning.agent.models.belief.rewards.serving import NEPERS_PER_DB, Teammates


class ScheduledReward(DeclaredReward):
    """A link has a whole band and no interference, so its rate is a curve of its own gain alone.

    The values tell of that curve. So the reward may be any multiple of the objective's, as a share of the data is.
    """

    additive = True  # it turns on few links at a time, so two points for each gain are enough
    scaled = True

    def rates(self, gain_db: Tensor, present: Tensor, teammates: Teammates | None, tie_db: float) -> Tensor:
        """What each link would carry in a step, of the gains' shape."""
        curve = RateCurve(*self.curve.unbind())
        efficiency = F.softplus(curve.log_slope.exp() * (NEPERS_PER_DB * gain_db - curve.noise))
        return efficiency * (curve.log_scale.exp() * over_places(present, gain_db))

    def _step(
        self,
        rates_mbps: Tensor,
        present: Tensor,
        values: Tensor | None,
        teammates: Teammates | None,
        checked: bool = True,
    ) -> tuple[Tensor, Tensor]:
        assert values is not None
        places = (None,) * (rates_mbps.ndim - 3)
        links = rates_mbps.movedim(2, -1)[..., None, :]
        if teammates is not None:
            their_db = (teammates.each.clamp(min=1e-30).log() + RateCurve(*self.curve.unbind()).knee) / NEPERS_PER_DB
            theirs = self.rates(their_db, present, None, 0).mT[:, :, *places]
            links = torch.cat([links, theirs.expand(*links.shape[:-2], -1, -1)], -2)
        return self._serve(links, values[:, :, *places], present[:, :, *places], checked)

    def _serve(self, links: Tensor, values: Tensor, present: Tensor, checked: bool) -> tuple[Tensor, Tensor]:
        one = links[..., 0, :]
        return self._objective(checked).serve(links, values.expand(*one.shape, -1), present.expand_as(one))

    def benefits(self, links: Tensor, values: Tensor, present: Tensor) -> Tensor:
        """What the step would gain with that user alone. A rate beyond its data, or beyond an update, gains nothing."""
        heard, unheard = (self._alone(part, values, present)[0] for part in (links, 0 * links[..., :1]))
        return (heard - unheard).clamp(min=0)

    def finishes(self, links: Tensor, values: Tensor, present: Tensor) -> Tensor:
        return ~self.unchecked.waiting(self._alone(links, values, present)[1])[..., 0]

    def _alone(self, links: Tensor, values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """The objective's step over each of the links, (n, users, places), as if its user were the only one."""
        return self._serve(links[..., None, None], values[:, :, None, None], present[:, :, None, None], checked=False)

    def step_of_links(self, links: Tensor, values: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        earned, values = self._serve(links, values, present, checked=False)
        return self.scale * earned, values

    def _telling(self, steps: RewardSteps) -> Tensor:
        """A step in which no one waited says nothing of any rate."""
        assert steps.values is not None
        return steps.usable[:, -1] & (self.waiting(steps.values[:, 0]) & (steps.present[:, -1, 0] > 0)).any(-1)

    def _usual_db(self, gain_db: Tensor, change: Tensor | None) -> Tensor:
        """Most links are too weak to be picked. So each counts by how far its user's values changed unlike the rest."""
        assert change is not None
        weights = (change - change.median(0).values).abs().sum(1)
        return (weights * gain_db).sum() / weights.sum() if weights.any() else gain_db.max()
