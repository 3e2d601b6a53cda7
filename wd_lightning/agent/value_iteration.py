"""The best flight over a map of rewards, by backward induction."""

from typing import NamedTuple

from torch import Tensor

from wd_lightning.agent import runtime


class RewardMap(NamedTuple):
    """The expected rewards at the nodes of a lattice, and the moves between them, for n vehicles."""

    now: Tensor
    """(n, nodes): the reward of arriving at each node with the next move."""
    later: Tensor
    """(n, nodes): the same, `lead` moves after that. Between the two it changes evenly, and then no more."""
    lead: int
    destinations: Tensor
    """(actions, nodes): the node that each move leads to."""
    costs: Tensor
    """(n, actions, nodes): what each move from each node adds to the reward."""
    here: Tensor
    """(n,): the vehicle's node."""
    continuation: Tensor | None = None
    """(n, nodes): the probability that the episode goes on after arriving at each node. None stands for 1."""
    final: Tensor | None = None
    """(n, nodes): the value of being at each node when the plan ends. None stands for a stay there for ever."""


def action_values(rewards: RewardMap, horizon: int, gamma: float) -> Tensor:
    """(n, actions): the most discounted reward after each first action, in `horizon` moves and a stay at the last."""
    moves = runtime.move_table(rewards.destinations, rewards.costs)
    now, change = moves.arranged(rewards.now), moves.arranged(rewards.later - rewards.now)
    continuation = None if rewards.continuation is None else moves.arranged(rewards.continuation)

    def reward_at(move: int) -> Tensor:
        return now if rewards.later is rewards.now else now.add(change, alpha=min(1, move / rewards.lead))

    # V_H(s) = r_H(s) / (1 − γ), unless it is given
    value = reward_at(horizon) / (1 - gamma) if rewards.final is None else moves.arranged(rewards.final)
    for move in reversed(range(horizon)):
        # Arriving at s with move t is worth W_t(s) = r_t(s) + γ continuation(s) V_t+1(s).
        if continuation is not None:
            value = value * continuation
        arrival = reward_at(move).add(value, alpha=gamma)
        # V_t(s) = max over a of cost(s, a) + W_t(destination(s, a))
        if move > 0:
            value = moves.best(arrival)

    # Q(a) = cost(here, a) + W_0(destination(here, a))
    here = rewards.here[:, None, None].expand(-1, len(rewards.destinations), 1)
    first_costs = rewards.costs.gather(2, here)[..., 0]
    return moves.restored(arrival).gather(1, rewards.destinations.T[rewards.here]) + first_costs
