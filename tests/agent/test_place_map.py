"""The Gaussian process over the vehicle's place."""

import torch

from wd_lightning.agent.layout import Layout
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.place_map import Grid, PlaceMap
from wd_lightning.structure import Structure


def grid_of(side_m, stride_m, through=(0.0, 0.0)):
    layout = Layout(Structure((0, 0), (side_m, side_m)), 4, False)
    lattice = Lattice(layout, stride_m * torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]]))
    return Grid.over(lattice, torch.tensor([*through, 0.0]))


def test_nodes_lie_on_the_cells_centres_and_are_thinned_on_a_fine_lattice():
    grid = grid_of(1000, 50, (525, 975))
    assert grid.shape == (20, 20, 1)
    assert grid.places()[[0, -1]].tolist() == [[25, 25, 0], [975, 975, 0]]
    assert grid_of(1000, 1).shape == (251, 251, 1)


def test_the_map_averages_noise_away_and_is_unsure_where_nothing_was_read():
    grid, generator = grid_of(390, 10), torch.Generator().manual_seed(0)
    nodes = grid.places()
    truth, west = 100 + 10 * (nodes[:, 0] / 50).sin() * (nodes[:, 1] / 70).cos(), nodes[:, 0] < 200
    read = torch.multinomial(west.float(), 1000, True, generator=generator)
    fitted, loaded = PlaceMap(), PlaceMap()
    fitted.fit(nodes[read], truth[read] + 3 * torch.randn(1000, generator=generator), grid)
    loaded.load_state_dict(fitted.state_dict())
    mean, deviation = loaded(nodes)
    error = (mean - truth)[west].square().mean().sqrt()
    assert error < 1
    assert error / 2 < deviation[west].mean() < 2 * error
    assert deviation[nodes[:, 0] > 300].min() > 3 * deviation[west].mean()
    torch.testing.assert_close(loaded((nodes[0] + nodes[1]) / 2)[0], mean[:2].mean())


def test_good_guesses_see_through_drawn_outages_and_bad_ones_do_no_harm():
    grid, generator = grid_of(190, 10), torch.Generator().manual_seed(0)
    nodes, chance = grid.places(), torch.rand(400, generator=generator)
    read = torch.arange(400).repeat(2)
    drawn = torch.bernoulli(chance[read], generator=generator)

    def error(values, guesses):
        fitted = PlaceMap()
        fitted.fit(nodes[read], values, grid, guesses)
        return (fitted(nodes)[0] - chance).square().mean().sqrt()

    assert error(drawn, chance[read]) < error(drawn, None) / 3
    assert error(chance[read], torch.rand(800, generator=generator)) < 0.01
