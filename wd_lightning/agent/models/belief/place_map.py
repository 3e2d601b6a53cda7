"""A Gaussian process over the vehicle's place, kept as a table. It maps a reward that is the same in every flight.

    value = m + fine(p) + broad(p) + own(node) + noise

The fine part has an exponential kernel, which allows the edges of shadows, and the broad part a Gaussian one. Readings
at one node are averaged, and each tile of nodes is conditioned on the readings nearest to it. So a fit takes a time in
proportion to the number of nodes plus that of the readings.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.linalg import solve_triangular

from wd_lightning.agent.models.belief.lattice import Lattice

MOST_NODES = (256, 256, 8)
"""Along x, y and the levels. On a finer lattice the nodes are several moves apart."""
TILE, NEIGHBOURS, TILES_AT_ONCE = 6, 96, 64
"""A tile has so many nodes along x and y, and is conditioned on so many nodes with readings."""
CLUSTERS, CLUSTER_SIZE, SEARCH_STEPS = 16, 64, 6
"""The likelihood is taken on clusters of neighbours, and each fit takes its search some steps further."""
SNAP = 0.05
"""A place within this share of the pitch from a node is at that node."""


class Grid(NamedTuple):
    """Nodes over the area. They are numbered along the levels, then y, then x."""

    corner: Tensor
    """(3,): the first node's x, y and level."""
    pitch: Tensor
    """(3,): from one node to the next."""
    shape: tuple[int, ...]

    @classmethod
    def over(cls, lattice: Lattice, through: Tensor) -> "Grid":
        """On the CPU, with nodes a whole number of moves apart, one of which is at the place `through`, (3,)."""
        layout, strides = lattice.layout, lattice.strides.cpu()
        low, high = lattice.coordinates(layout.low).cpu(), lattice.coordinates(layout.high).cpu()
        pitch = strides * ((high - low) / strides / (low.new_tensor(MOST_NODES) - 1) - 1e-3).ceil().clamp(min=1)
        pitch = pitch.where(pitch > 0, 1.0)
        corner = through - ((through - low) / pitch + SNAP).floor() * pitch
        return cls(corner, pitch, tuple((((high - corner) / pitch + SNAP).floor().long() + 1).clamp(min=1).tolist()))

    def cells(self) -> Tensor:
        """(nodes, 3): how many nodes each is from the corner."""
        return torch.cartesian_prod(*(torch.arange(size, device=self.corner.device) for size in self.shape))

    def places(self) -> Tensor:
        """(nodes, 3)"""
        return self.corner + self.cells() * self.pitch

    def number(self, cells: Tensor) -> Tensor:
        """(...): of the node nearest to each of the `cells`, (..., 3)."""
        x, y, level = (along.clamp(0, size - 1) for along, size in zip(cells.unbind(-1), self.shape, strict=True))
        return (x * self.shape[1] + y) * self.shape[2] + level

    def nearest(self, places: Tensor) -> Tensor:
        """(...): the number of the node nearest to each of the places, (..., 3)."""
        return self.number(((places - self.corner) / self.pitch).round().long())

    def read(self, table: Tensor, places: Tensor, first_row: Tensor | int = 0) -> Tensor:
        """(..., columns): a table, (nodes, columns), at the places, (..., 3). It is linear along x and y between nodes.

        Of several tables that lie end to end, `first_row` picks one. It broadcasts with (...).
        """
        exact = (places - self.corner) / self.pitch
        exact = exact.round().where((exact - exact.round()).abs() < SNAP, exact)
        below = torch.cat([exact[..., :2].floor(), exact[..., 2:].round()], -1)
        (east, north, _), cells = (exact - below)[..., None].unbind(-2), below.long()

        def at(x: int, y: int) -> Tensor:
            return table[first_row + self.number(cells + cells.new_tensor([x, y, 0]))]

        return at(0, 0).lerp(at(1, 0), east).lerp(at(0, 1).lerp(at(1, 1), east), north)


class PlaceMap(nn.Module):
    """Until it is fitted, its mean and its deviation are 0 everywhere."""

    table: Tensor
    """(x, y, levels, 2): the posterior's mean and deviation at each node, without the noise."""
    corner: Tensor
    pitch: Tensor
    logs: Tensor
    """(6,): the logs of the kernel's parameters, over their first guesses."""

    def __init__(self) -> None:
        super().__init__()
        for name, shape in {"table": (1, 1, 1, 2), "corner": (3,), "pitch": (3,), "logs": (6,)}.items():
            self.register_buffer(name, torch.zeros(shape))
        self.pitch.fill_(1)
        self.register_load_state_dict_pre_hook(PlaceMap._make_room)

    def _make_room(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """The table's size is known only from the weights."""
        self.table = self.corner.new_zeros(weights.get(f"{prefix}table", self.table).shape)

    @property
    def grid(self) -> Grid:
        return Grid(self.corner, self.pitch, tuple(self.table.shape[:3]))

    @property
    def fine_length(self) -> float:
        """The correlation length of the fine part, in nodes."""
        return float(_Kernel.of(self.logs.cpu(), max(self.grid.shape)).fine_length)

    def forward(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the deviation, each (...), at places, (..., 3), as `Lattice.coordinates` gives them."""
        mean, deviation = self.grid.read(self.table.flatten(0, 2), places).unbind(-1)
        return mean, deviation

    def forget(self) -> None:
        self.table = self.corner.new_zeros(1, 1, 1, 2)

    def fit(self, places: Tensor, values: Tensor, grid: Grid, guesses: Tensor | None = None) -> None:
        """Learn the kernel by marginal likelihood, and tabulate the posterior. The arguments are on the CPU.

        Args:
            places: (n, 3), where each of one or more readings was taken.
            values: (n,), the readings.
            grid: the table's nodes, as from `Grid.over`.
            guesses: (n,), of each reading without its noise, from something else that was measured there.
        """
        device = self.table.device
        with torch.device("cpu"):
            known, mean, spread = _Readings.at_nodes(grid, places, values, guesses)
            logs = known.likeliest(self.logs.cpu(), max(grid.shape))
            table = known.posterior(_Kernel.of(logs, max(grid.shape)), grid) * spread + torch.tensor([mean, 0.0])
        self.table, self.logs = table.view(*grid.shape, 2).to(device), logs.to(device)
        self.corner, self.pitch = grid.corner.to(device, copy=True), grid.pitch.to(device, copy=True)


class _Kernel(NamedTuple):
    """The variances are shares of that of the readings, and the lengths are in nodes."""

    fine: Tensor
    broad: Tensor
    own: Tensor
    fine_length: Tensor
    broad_length: Tensor
    level_length: Tensor
    """How many nodes along the ground one level counts as."""

    @classmethod
    def of(cls, logs: Tensor, side: int) -> "_Kernel":
        """From the logs of the parameters over their first guesses, in an area with so many nodes along its side."""
        return cls(*(logs.exp() * logs.new_tensor([0.6, 0.3, 0.1, side / 20, side / 8, side / 20])))

    def between(self, ours: Tensor, theirs: Tensor) -> Tensor:
        """(n, a, b): the covariances of the nodes in the cells (n, a, 3) with those in the cells (n, b, 3)."""
        x, y, level = ((ours[:, :, None, axis] - theirs[:, None, :, axis]).square() for axis in range(3))
        squared = x + y + level * self.level_length**2
        # k(d) = fine × exp(−d / ℓ₁) + broad × exp(−d² / 2ℓ₂²) + own × [d = 0]
        fine = self.fine * ((squared + 1e-12).sqrt() / -self.fine_length).clamp(min=-30).exp()
        broad = self.broad * (squared / (-2 * self.broad_length**2)).clamp(min=-30).exp()
        return fine + broad + self.own * (squared == 0)


class _Readings(NamedTuple):
    """The mean reading of each node that has any, about the prior mean and in units of their spread."""

    cells: Tensor
    """(known, 3)"""
    values: Tensor
    noise: Tensor
    """(known,): the variance of each."""

    @classmethod
    def at_nodes(
        cls, grid: Grid, places: Tensor, values: Tensor, guesses: Tensor | None
    ) -> tuple["_Readings", float, float]:
        """Also gives the prior mean and the spread."""
        nodes, group, counts = grid.nearest(places).unique(return_inverse=True, return_counts=True)
        cells, means = grid.cells()[nodes], group.bincount(values.double()).float() / counts
        # The noise shows where a node was read again. Each such node counts once.
        again, least = counts > 1, 1e-12 + 1e-8 * float(means.square().mean())
        scatter = (group.bincount((values - means[group]).square()) / (counts - 1))[again]
        noise = (scatter.sum() + 0.1 * means.var(correction=0) + least) / (again.sum() + 1) / counts
        if guesses is not None and again.any():
            # A guess is one more reading, whose variance is what it misses by beyond the readings' own noise.
            guessed = group.bincount(guesses.double()).float() / counts
            missed = ((means - guessed)[again].square() - scatter / counts[again]).mean()
            weight = noise / (noise + missed.clamp(min=0.1 * float(guessed.var(correction=0)) + least))
            means, noise = means.lerp(guessed, weight), noise * (1 - weight)
        # Flights keep to good places. So that those do not set the prior, each tile with a reading counts once.
        _, tile, sizes = grid.number(cells // TILE).unique(return_inverse=True, return_counts=True)
        mean = float((tile.bincount(means) / sizes).mean())
        spread = (float((means - mean).square().mean()) + least) ** 0.5
        return cls(cells.float(), (means - mean) / spread, noise / spread**2 + 1e-3), mean, spread

    def _near(self, centres: Tensor, count: int) -> Tensor:
        """(centres, count or fewer): the rows that are nearest to each of the cells `centres`."""
        ranks = list(range(1, min(count, len(self.cells)) + 1))
        return torch.from_numpy(KDTree(self.cells.numpy()).query(centres.numpy(), ranks)[1])

    def _whitened(self, kernel: _Kernel, rows: Tensor) -> tuple[Tensor, Tensor]:
        """L and L⁻¹ y for each set of rows, (n, k), where L Lᵀ = K + diag(noise)."""
        L = torch.linalg.cholesky(kernel.between(self.cells[rows], self.cells[rows]) + self.noise[rows].diag_embed())
        return L, solve_triangular(L, self.values[rows][..., None], upper=False)

    def likeliest(self, start: Tensor, side: int) -> Tensor:
        """The kernel's logs, searched for from `start`, under a prior with a deviation of 1."""
        clusters = min(CLUSTERS, -(-len(self.cells) // CLUSTER_SIZE))
        centres = self.cells[((torch.arange(clusters) + 0.5) * len(self.cells) / clusters).long()]
        rows = self._near(centres, CLUSTER_SIZE)

        @torch.enable_grad()
        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            logs = torch.tensor(point, dtype=torch.float32, requires_grad=True)
            L, whitened = self._whitened(_Kernel.of(logs, side), rows)
            # −ln N(y; 0, L Lᵀ) = |L⁻¹ y|² / 2 + ln det L + a constant
            total = whitened.square().sum() / 2 + L.diagonal(0, 1, 2).log().sum() + logs.square().sum() / 2
            return total.item(), torch.autograd.grad(total, logs)[0].double().numpy()

        options = {"maxiter": SEARCH_STEPS, "maxfun": 2 * SEARCH_STEPS, "ftol": 1e-4}
        found = minimize(loss, start.double().numpy(), jac=True, bounds=[(-4, 3)] * len(start), options=options)
        return torch.from_numpy(found.x).float()

    def posterior(self, kernel: _Kernel, grid: Grid) -> Tensor:
        """(nodes, 2): the mean and the deviation at each of the grid's nodes."""
        width, height, levels = grid.shape
        corners = torch.cartesian_prod(
            torch.arange(0, width, TILE), torch.arange(0, height, TILE), torch.arange(levels)
        )
        tiles = corners[:, None] + torch.cartesian_prod(torch.arange(TILE), torch.arange(TILE), torch.arange(1))
        nearest, table = self._near(tiles.float().mean(1), NEIGHBOURS), torch.zeros(prod(grid.shape), 2)
        for cells, rows in zip(tiles.split(TILES_AT_ONCE), nearest.split(TILES_AT_ONCE), strict=True):
            L, whitened = self._whitened(kernel, rows)
            # With W = L⁻¹ K*: mean = Wᵀ L⁻¹ y, and variance = k(0) − |W|²
            W = solve_triangular(L, kernel.between(self.cells[rows], cells.float()), upper=False)
            variance = (kernel.fine + kernel.broad + kernel.own - W.square().sum(1)).clamp(min=0)
            inside = (cells < torch.tensor(grid.shape)).all(-1)
            table[grid.number(cells[inside])] = torch.stack([(W * whitened).sum(1), variance.sqrt()], -1)[inside]
        return table
