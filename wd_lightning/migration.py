"""Bringing a checkpoint of an earlier format up to the present one, in memory."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.models.belief.terms.weather.learning import HEADINGS

MODEL = "world_model.model."
PRIORS, LEARNER = f"{MODEL}gains.terms.weather.priors.", f"{MODEL}gains.terms.weather.learner."
TRACKS = 128
"""Of the weather's prior in format 2."""
SAMPLED_MPS = 5.0
"""The speed at which the rows of a sample are taken to have been flown."""
BELIEF_NAMES = (
    (r"radio\.channel\.", "gains.terms.path_loss."),
    (r"radio\.stations\.unit$", "gains.terms.stations.scale_db"),
    (r"radio\.stations\.", "gains.terms.stations."),
    (r"radio\.missing$", "gains.missing"),
    (r"radio\.unit$", "gains.terms.weather.scale_db"),
    (r"radio\.climate\.", "gains.terms.weather.priors."),
    (r"radio\.", "gains.terms.weather."),
    (r"learned\.motif_", "learned.template_"),
    (r"learned\.renewal$", "learned.decay"),
    (r"learned\.variety$", "learned.track_spread"),
    (r"gaussian_level$", "gaussian_deviation"),
    (r"gaussian_tails$", "gaussian_smoothness"),
    (r"ending\.prize$", "termination.terminal_reward"),
    (r"ending\.", "termination."),
    (r"crowd_reach$", "crowd_extent"),
)
"""What each part of a tensor's name in format 2 has become, in the order in which they are replaced."""


def from_format_2(contents: dict[str, Any], header: dict[str, Any], resuming: bool) -> None:
    """Format 2 had no terms in its belief, no `Model` inside its other models, and less in its sites."""
    model = header["settings"]["model"]
    held_trials = header["settings"]["q"].pop("trial_every", 0) > 0
    contents["state_dict"] = _one_policy(contents["state_dict"], held_trials and not resuming)
    model["terms"] = ["path_loss", "stations", "weather"]  # later terms are off
    if model["kind"] == "belief":
        _split_belief(contents, 2 * model["waves"])
        model["weather"] = _keep_one_prior(contents)
    elif model["kind"] != "structured":
        contents["state_dict"] = _inside_predictor(contents["state_dict"])
    _complete_site(header)


def _one_policy(old: dict[str, Tensor], as_it_acted: bool) -> dict[str, Tensor]:
    """The general agent kept a second policy, which acted in the newest one's place while it was in force."""
    newest = {name: values for name, values in old.items() if not name.startswith("kept.")}
    if as_it_acted and old.get("kept.in_force"):
        return {name: old[f"kept.learners.{name}"] for name in newest}
    return newest


def _inside_predictor(old: dict[str, Tensor]) -> dict[str, Tensor]:
    """Every `Model` has a scale of the observation's change, which only the ensemble had."""
    predictor = f"{MODEL}predictor."
    new = {name.replace(MODEL, predictor): values for name, values in old.items()}
    unused = RunningScale(len(new[f"{predictor}observation_scale.mean"]))
    return unused.state_dict(prefix=f"{predictor}change_scale.") | new


def _renamed(name: str) -> str:
    for pattern, replacement in BELIEF_NAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _split_belief(contents: dict[str, Any], coefficients: int) -> None:
    """Rename the belief's tensors, and take apart those that were packed."""
    contents["state_dict"] = weights = {_renamed(name): values for name, values in contents["state_dict"].items()}
    reward = f"{MODEL}reward."
    first, second = weights.pop(f"{reward}curves")
    first_knot, knots_per_unit = weights.pop(f"{reward}span")
    parts = {"first_knot": first_knot, "knots_per_unit": knots_per_unit}
    if f"{reward}knee_db" in weights:
        parts |= {"curve": first, "constant": second[0]}
    else:
        parts |= {"mean_curve": first, "least_curve": second}
    weights |= {reward + name: values.clone() for name, values in parts.items()}

    if "training" not in contents:
        return
    if (memory := contents["training"]["actor"].get("memory")) is not None:
        # The filter's covariance and its three means lay side by side in one matrix.
        widths = [coefficients, 1, 1, TRACKS]
        matrix, evidence, time = memory.tensor_split([coefficients * sum(widths), -1], 1)
        rest = evidence, memory.new_zeros(len(memory), 2), time  # it kept no estimate of its flight's noise
        blocks = matrix.unflatten(1, (coefficients, -1)).split(widths, 2)
        contents["training"]["actor"]["memory"] = torch.cat([*(block.flatten(1) for block in blocks), *rest], 1)


def _keep_one_prior(contents: dict[str, Any]) -> dict[str, Any]:
    """Format 2 learned a prior with a prevailing wind and an isotropic one, and acted on the one that was ahead.

    That one is kept, as a mixture with only one kind of track. Returns the `model.weather` settings that make it so.
    """
    old = contents["state_dict"]
    prevailing = bool(old[f"{PRIORS}evidence"] > 0)
    trained, averaged = ("prevailing", "averages.1") if prevailing else ("isotropic", "averages.0")
    new = {name: values for name, values in old.items() if not name.startswith(PRIORS)}
    new[f"{LEARNER}updates"] = old[f"{PRIORS}updates"]
    new |= {f"{LEARNER}evidence": torch.zeros(HEADINGS), f"{LEARNER}stillness": torch.zeros(())}
    old_names: dict[str, str] = {}
    for before, after in ((trained, "trained"), (averaged, "averaged")):
        before, after = f"{PRIORS}{before}.learned.", f"{LEARNER}{after}.learned."
        old_names |= {name.replace(before, after): name for name in old if name.startswith(before)}
        new |= {name: old[source] for name, source in old_names.items() if name.startswith(after)}
        new[f"{after}wind_share"] = torch.full((2,), 2.0 if prevailing else -2.0)
        if not prevailing:  # its wind was counted from (1, 0)
            new[f"{after}wind"] = new[f"{after}wind"] + torch.tensor([1.0, 0.0])
    contents["state_dict"] = new

    if "training" in contents:
        # An optimizer numbers the parameters, and a prior holds its own in the order of their names.
        optimizer = contents["optimizer_states"][1]
        numbered = [name for name in old if ".learned." in name or ".termination.net." in name]
        moments = {numbered[number]: state for number, state in optimizer["state"].items()}
        names = [name for part in ("trained", "averaged") for name in sorted(new) if name.startswith(LEARNER + part)]
        names = [old_names.get(name) for name in names] + [name for name in numbered if ".termination." in name]
        optimizer["state"] = {number: moments[name] for number, name in enumerate(names) if name in moments}
        optimizer["param_groups"][0]["params"] = list(range(len(names)))
    tracks = {"tracks": TRACKS, "turned_tracks": 0} if prevailing else {"tracks": 0, "turned_tracks": TRACKS}
    return tracks | {"turn_starts": True, "surprise_rate": 0.0}


def _complete_site(header: dict[str, Any]) -> None:
    """A site of format 2 did not list its masts or the ground that was flown. Its stations and its sample show both."""
    if not (site := header.get("site")) or not site["sample"]:
        return
    import pandas as pd

    from wd_lightning.field.survey.ground import flown_places
    from wd_lightning.field.survey.site import USUAL_HEIGHT_M

    track = pd.DataFrame(site["sample"])
    # The sample is in order of time, but has no times. Rows that are far apart may have had a turn between them.
    apart_m = np.hypot(track["x"].diff(), track["y"].diff())
    site["flown"] = flown_places(track.assign(time_s=(1 + apart_m.fillna(0) / SAMPLED_MPS).cumsum())).to_dict("list")
    # A station whose height was not given got the usual one.
    site["masts"] = tuple((x, y, np.nan if z == USUAL_HEIGHT_M else z) for x, y, z in site["stations"].values())
    if (header["settings"]["logs"]["alt_column"] or "").lower() == "none":
        site["height_doubt"] = "the logs had no altitudes"


def from_format_1(contents: dict[str, Any], header: dict[str, Any]) -> None:
    """Format 1 had no belief model, kept trust inside the model, and optimized one flat tensor for each learner."""
    header["settings"]["q"]["trace"] = 0.0
    header["task"]["info_mask"] = False
    users = header["settings"]["scenario"]["users"]
    if users["count"] == 10:  # the default, which stood for all the users of a file too
        users["count"] = None
    contents["state_dict"] = weights = _split_world_model(contents["state_dict"], header["settings"]["model"]["kind"])
    learners = "q_learner.online.", MODEL
    for optimizer, prefix in zip(contents.get("optimizer_states", ()), learners, strict=False):
        trained = [name for name in weights if name.startswith(prefix) and not _is_statistic(name)]
        _unflatten(optimizer, [weights[name] for name in trained])
    if "training" in contents and (rows := contents["training"]["replay"]["rows"]):
        rows["episode"] = torch.full_like(rows["age"], -1)  # not recorded, and read only for a belief model


def _is_statistic(name: str) -> bool:
    return "_scale." in name or ".moves." in name


def _split_world_model(old: dict[str, Tensor], kind: str) -> dict[str, Tensor]:
    reward_error, relative_error, weight = old.pop("world_model.held_out")
    # The error was relative to the reward's spread. That stands in for persistence's until new steps replace both.
    unit = 1.0 if kind == "ensemble" else old["world_model.reward_scale.deviation"][0] ** 2
    trust = {
        "reward_error": reward_error,
        "model_error": unit * relative_error,
        "persistence_error": unit * weight,
        "weight": weight,
    }
    moves = {"world_model.move_sums": f"{MODEL}moves.sums", "world_model.moves": f"{MODEL}moves.effects"}
    new = {moves.get(name) or name.replace("world_model.", MODEL): values for name, values in old.items()}
    return new | {f"world_model.trust.{name}": value.clone() for name, value in trust.items()}


def _unflatten(optimizer: dict[str, Any], parameters: list[Tensor]) -> None:
    optimizer["param_groups"][0]["params"] = list(range(len(parameters)))
    if flat := optimizer["state"].get(0):
        sizes = [parameter.numel() for parameter in parameters]
        moments = zip(parameters, flat["exp_avg"].split(sizes), flat["exp_avg_sq"].split(sizes), strict=True)
        optimizer["state"] = {
            i: {"step": flat["step"].clone(), "exp_avg": mean.view_as(like), "exp_avg_sq": square.view_as(like)}
            for i, (like, mean, square) in enumerate(moments)
        }
