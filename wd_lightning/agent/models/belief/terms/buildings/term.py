"""What a map of the buildings says of a link before it is measured."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.terms.base import Motion, Term, TermState
from wd_lightning.agent.models.belief.terms.buildings.roofs import Roofs
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings

RANGE_KNOTS, RANGE_SPAN = 5, 3.0
"""Along ln(1 + range / (altitude / 2)), from 0 to this."""
BLOCKAGE_KNOTS, SPANS = 9, (2.4, 1.2, 0.6)
"""Along the blockage, from minus a span to that span. A good map takes a short one, which makes its shadows sharp."""
CLIMBS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)
"""The highest level is sought this many altitudes above the lowest."""
LEAST_SPREAD, MOST_SPREAD = 0.25, 1.6
FITTED_LINKS, ROOF_LINKS = 12_000, 30_000
"""The surfaces are fitted to about so many links at most, and the unknown heights to so many."""


class Buildings(Term):
    """A learned surface over the range and the blockage u, the greatest ln(roof's height / link's height) on a link.

    By the map, a link is blocked where u > 0. But maps lack buildings, are shifted, and guess their heights. So the
    mean and the spread at each u are fitted to the measured gains, and a map that tells nothing gets a flat surface.
    Both are relative to what the range alone gives, so the other terms still hold where there is no map.
    """

    surfaces: Tensor
    """(2, RANGE_KNOTS, BLOCKAGE_KNOTS): the mean in dB, and the spread."""
    climb: Tensor
    """How many altitudes the highest level is above the lowest."""
    span: Tensor
    """One of SPANS."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        structure = self.layout.structure
        flat = torch.zeros(RANGE_KNOTS, BLOCKAGE_KNOTS)
        self.register_buffer("surfaces", torch.stack([flat, flat + 1]))
        self.register_buffer("climb", torch.zeros(()))
        self.register_buffer("span", torch.tensor(SPANS[0]))
        from_status = structure.low[2] if structure.signal_inputs and structure.low[2] > 0 else None
        self.altitude = structure.altitude or from_status or self.layout.side / 8
        self.roofs = Roofs(self.layout, self.altitude)

    def refresh(self, motion: Motion) -> None:
        self.roofs.refresh()

    def is_active(self) -> bool:
        """With no map it keeps its surfaces, for a town that has one."""
        return self.layout.structure.buildings is not None

    def _log_climb(self, links: Links) -> Tensor:
        """The log of the vehicle's height, in altitudes."""
        if not self.layout.structure.signal_inputs:
            return torch.zeros_like(self.climb)
        level = (self.layout.signal_inputs(links.vehicle)[..., 0].clamp(min=-1) + 1) / 2
        return (1 + self.climb * level).log()

    def _log_range(self, links: Links) -> Tensor:
        """From 0 to 1."""
        return ((1 + links.squared_distance.sqrt() * (2 / self.altitude)).log() / RANGE_SPAN).clamp(max=1)

    def _position(self, links: Links) -> Tensor:
        """(..., 2): the blockage and the range on the surfaces, each from −1 to 1."""
        blockage = (links.once(self.roofs.blockage) - self._log_climb(links)) / self.span
        return torch.stack([blockage.clamp(-1, 1), (2 * self._log_range(links) - 1).expand_as(blockage)], -1)

    def _read(self, links: Links) -> Tensor:
        """(2, ...): both surfaces, interpolated."""
        position = self._position(links)
        values = F.grid_sample(self.surfaces[None], position.reshape(1, 1, -1, 2), align_corners=True)
        return values.reshape(2, -1, *position.shape[1:-1])

    def mean(self, links: Links, state: TermState) -> Tensor:
        return links.once(self._read)[0]

    def spread(self, links: Links) -> Tensor:
        return links.once(self._read)[1]

    def fit(self, links: Links, residual_db: Tensor) -> None:
        """By penalised regressions, of which cross-validation picks the smoothing, and so the trust in the map."""
        if not self.is_active():
            return
        flown = links, residual_db
        links, residual_db, measured = _thinned(*flown, FITTED_LINKS)
        if measured.sum() < curves.FOLDS:
            return
        if len(self.roofs.log_factors) > 1:
            self._fit_roofs(*_thinned(*flown, ROOF_LINKS))
        climb = CLIMBS[0]
        if self.layout.structure.signal_inputs:
            climb = min(CLIMBS, key=lambda climb: self._regression(links, residual_db, climb, float(self.span))[1])
        span = min(SPANS, key=lambda span: self._regression(links, residual_db, climb, span)[1])
        surface, _, design = self._regression(links, residual_db, climb, span)

        # Take out the surface's mean at each range, which the other terms have.
        by_range = design.unflatten(-1, surface.shape).sum(-1)[measured]
        effect_db = design @ surface.flatten()
        mean_curve = curves.smooth_curve(by_range, effect_db[measured])
        self.surfaces[0] = surface - mean_curve[:, None]

        # spread² = the variance that is left at that blockage and range / that at the range with no map
        left_db = self.between_users(residual_db - effect_db, measured)[measured]
        without_db = left_db + self.between_users(effect_db, measured)[measured]
        without_db = without_db - by_range @ curves.smooth_curve(by_range, without_db)
        left_db = left_db - by_range @ curves.smooth_curve(by_range, left_db)
        usual = without_db.square().mean().clamp(min=1e-6)
        without = curves.smooth_curve(by_range, without_db.square() / usual).clamp(min=LEAST_SPREAD**2)
        ratio = left_db.square() / (usual * by_range @ without)
        fitted, _ = curves.least_squares(design[measured], ratio - ratio.mean(), _penalties())
        self.surfaces[1] = (ratio.mean() + fitted.view_as(surface)).clamp(LEAST_SPREAD**2, MOST_SPREAD**2).sqrt()

    def _fit_roofs(self, links: Links, residual_db: Tensor, measured: Tensor) -> None:
        """To the gains without the error that the users share, by the last round's surface."""
        effect_db = self.mean(links, {})
        error_db = residual_db - effect_db
        gain_db = (effect_db + self.between_users(error_db - error_db.nanmean(), measured)).where(measured, torch.nan)
        self.roofs.fit(links, self._log_climb(links).expand_as(gain_db), self._log_range(links), gain_db)

    def _regression(self, links: Links, residual_db: Tensor, climb: float, span: float) -> tuple[Tensor, float, Tensor]:
        """The mean surface, its held-out error, and each link's weights of the knots, (..., knots).

        It sets `climb` and `span`.
        """
        self.climb.fill_(climb)
        self.span.fill_(span)
        blockage, log_range = ((self._position(links) + 1) / 2).unbind(-1)
        along = curves.basis(blockage * (BLOCKAGE_KNOTS - 1), BLOCKAGE_KNOTS)
        design = (curves.basis(log_range * (RANGE_KNOTS - 1), RANGE_KNOTS)[..., None] * along[..., None, :]).flatten(-2)
        measured = ~residual_db.isnan()
        rows = torch.cat([design, (residual_db - residual_db.nanmean())[..., None]], -1)
        rows = self.between_users(rows, measured)[measured]
        fitted, error = curves.least_squares(rows[:, :-1], rows[:, -1], _penalties())
        return fitted.view(RANGE_KNOTS, BLOCKAGE_KNOTS), error, design


def _thinned(links: Links, residual_db: Tensor, most: int) -> tuple[Links, Tensor, Tensor]:
    """Evenly spaced steps that have about `most` links at most: those links, their residuals, and which have one."""
    steps = slice(None, None, -(-residual_db.numel() // most))
    return links.rows(steps), residual_db[steps], ~residual_db[steps].isnan()


def _penalties() -> list[Tensor]:
    """Of a surface's changes between neighbouring knots, from slight to one that leaves it flat."""
    ranges, blockages = (torch.eye(knots, dtype=torch.float64, device="cpu") for knots in (RANGE_KNOTS, BLOCKAGE_KNOTS))
    changes = torch.cat([torch.kron(ranges.diff(dim=0), blockages), torch.kron(ranges, blockages.diff(dim=0))])
    return [10.0**power * changes.T @ changes for power in (-3.5, -3, -2.5, -2, -1, 1)]
