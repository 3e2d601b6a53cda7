"""What a page says of each column and each baseline, beneath the first table that has it."""

from collections.abc import Sequence

from wd_lightning.evaluation.agent import OPEN_LOOP_STEPS
from wd_lightning.field.radio_map.scores import AHEAD_S
from wd_lightning.reports.words import SERVICE, Cells

COLUMNS = {
    "return": "the sum of an episode's rewards, as a mean over the episodes",
    "95% interval": "of the column before it, over the episodes",
    "minus first": "this row's return less the first row's, in the same episodes",
    "paired 95%": "the interval of that difference. If it spans 0, these episodes do not tell the two apart",
    "arm": "one of the agents, policies or baselines that are compared",
    "seeds": "how many runs it has, each trained with another seed",
    "final return": "the sum of an episode's rewards, as a mean over the evaluation's episodes. Brackets hold a 95% "
    "interval",
    "real episodes (training + validation)": "the validations chose the final policy. Both are medians over the seeds",
    "episodes to threshold": "the real episodes of training until a validation reached it, as a median over the seeds",
    "wall-clock (s)": "of training, as a median over the seeds",
    "difference in return": "from the arm that it is compared with, in the same episodes",
    "chance that the row beats": "the share of all pairs of seeds in which the row's final return is the higher",
    "forbidden": "the share of a policy's actions that the mask did not allow",
    "ms a decision": "the mean time of a call to the policy's predict",
    "info": "each number in the environment's info: its mean over an episode's steps, and its last value in the "
    "episode. Both are means over the episodes that gave one, and true counts as 1",
    "model's reward error": "the size of the difference between a step's predicted reward and its real one. "
    "“Relative” is the mean error over the reward's mean size. R² is 1 for a perfect model, and below 0 for one that "
    "is worse than guessing the mean",
} | {measure.header: measure.meaning for measure in SERVICE.values()}
FOREKNOWN = "It knows every link beforehand, with its shadowing, which no real controller does"
ROWS = {
    "one step ahead": "the model has seen all until that step",
    f"open loop, {OPEN_LOOP_STEPS} steps": f"it sees a real step once in {OPEN_LOOP_STEPS}, and imagines the rest",
    "random": "takes any allowed action",
    "hover": "stays where it is, unless it must leave to land",
    "centroid": "flies to the mean of the users' places",
    "circle": "circles the middle of the area",
    "k_means": "flies each UAV to a centre of the users",
    "storm_blind_greedy": "takes the move with the best next reward, by the true channel under a clear sky",
    "storm_aware_greedy": "takes the move with the best next reward, by the true channel and the next step's "
    "weather, which no agent is told",
    "particle_filter": "knows the true physics, and infers the storm from the observations",
    "distance_only": "plans on what a link of each length is expected to carry, blind to which links are blocked",
    "mpc": "plans ahead with the true physics and the true future, which no agent is told",
    "nearest": "flies to the nearest user that is waiting",
    "best_cell": f"flies to the cell that brings the most data for each step of the way and the stay. {FOREKNOWN}",
    "best_cell_by_distance": "flies as best_cell does, but knows only what a link of each length carries on average",
    "estimated_round": "flies a round of the users, and mends it as it hears them. It knows the buildings and the "
    "channel's formulas, but not the shadowing, so it could really be flown",
    "oldest_first": f"flies to where it can hear the user whose update is oldest. {FOREKNOWN}",
    "max_weight": f"flies to the user with the greatest age for each step of the way. {FOREKNOWN}",
    "tsp_round": f"flies the shortest round of the users, through places where they are heard well. {FOREKNOWN}",
    "straight": "takes the fewest steps to the goal, whatever the coverage",
    "optimum": "the best flight in hindsight. No policy can do better",
    "upper bound": "the best return in hindsight if the battery's limit is relaxed. It is no flight, and may be out of "
    "any policy's reach",
    "lattice optimum": "the best flight in hindsight by whole moves from cell to cell, which all baselines keep to. "
    "It is a reference and no bound: a policy that chooses velocities may beat it",
    "lattice bound": "the best return in hindsight by whole moves from cell to cell, if the battery's limit is "
    "relaxed. It is no flight, and a policy that chooses velocities may beat it",
    "best_response": "the reference, which is the best flight that a search with the true physics found. "
    "It is not an optimum, and a policy may beat it",
}
OF_LOGS = {
    "map": "each signal is predicted from the UAV's place alone, as it could be before take-off",
    f"{AHEAD_S:g} s ahead": "the model also has the route, and what this flight had measured until so long before",
    "model": "the one that was learned from other flights' logs",
    "constant": "the mean signal of those logs",
    "log_distance": "a path loss that is linear in the logarithm of the distance, fitted to them",
    "kriging": "that path loss, plus a Gaussian process over the UAV's place with a fixed correlation length",
    "last_value": f"repeats the signal that was measured {AHEAD_S:g} s before",
    "inside the model's 90% interval": "the share of the measurements. It is near 90% if the model knows its own error",
    "measurements": "how many were scored",
}


def explained_logs(tables: Sequence[Cells]) -> list[tuple[Cells, dict[str, str]]]:
    """Pair each table of errors on flight logs with the meanings of its headers and rows."""
    return [
        (table, {name: OF_LOGS[name] for name in (*table[0][1:], *(row[0] for row in table[1:]))}) for table in tables
    ]


def explained(tables: Sequence[Cells], gap: str) -> list[tuple[Cells, dict[str, str]]]:
    """Pair each table with the meanings of its headers and rows, less those that an earlier table has given.

    `gap` names the gap's ends, as `gap_in_words` does.
    """
    columns = COLUMNS | {"gap closed": f"how far the return lies along the way {gap}"}
    rows, found = dict(ROWS), []
    for table in tables:
        meanings = {header: columns.pop(header) for header in table[0] if header in columns}
        names = [name.partition(" (")[0] for name, *_ in table[1:]]  # a swept arm's value follows its name
        meanings |= {name: rows.pop(name) for name in names if name in rows}
        found.append((table, meanings))
    return found
