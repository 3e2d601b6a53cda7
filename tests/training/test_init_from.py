"""A new run from a checkpoint's weights, with other terms or another objective than that had."""

import sys

import pytest
import torch
from conftest import ROOT, UNCHECKED, load

from wd_lightning import evaluate, fit
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError

MODEL = "world_model.model."


def kept(source, run):
    """The names of the run's tensors that are the source's, and those of the rest."""
    before, after = Checkpoint(source).policy().modules().state_dict(), load(run.folder)["state_dict"]
    same = {name for name in after if name in before and torch.equal(before[name], after[name])}
    return same, after.keys() - same


def test_the_terms_that_both_have_are_kept_and_the_others_start_afresh():
    run = fit(UNCHECKED, {"model.terms": "own_parts:Antenna,weather"}, init_from="default", steps=1)
    same, fresh = kept("default", run)
    fresh = {name for name in fresh if ".weather." not in name} - {f"{MODEL}reward.rounds"}  # which counts the step
    assert fresh == {f"{MODEL}gains.terms.Antenna.weights_db"}
    assert f"{MODEL}gains.terms.weather.scale_db" in same and not any(".path_loss." in name for name in same)


def test_a_reward_that_was_learned_otherwise_starts_afresh_and_a_replaced_plugin_is_not_imported(monkeypatch):
    plugins = {"scenario.reward.plugin": "own_objectives:Collect", "model.terms": "path_loss,own_parts:Antenna"}
    first = fit(UNCHECKED, plugins, init_from="default", steps=1)
    for module in ("own_parts", "own_objectives"):
        monkeypatch.delitem(sys.modules, module)
    built_in = {"scenario.reward.objective": "coverage", "model.terms": "path_loss"}
    second = fit(UNCHECKED, built_in, init_from=str(first.folder), steps=1)
    assert "own_parts" not in sys.modules and "own_objectives" not in sys.modules
    _, fresh = kept("default", second)
    assert fresh and all(name.startswith(f"{MODEL}reward") for name in fresh)


def test_a_checkpoint_of_format_2_keeps_its_terms_on_resume_and_is_scored_with_no_others():
    old = ROOT / "tests/data/format-2-default.ckpt"
    run = fit(ckpt_path=old, run_dir="resumed", steps=Checkpoint(old).steps + 1)
    assert run.settings.model.terms == ("path_loss", "stations", "weather")
    few = {"episodes": 1, "baselines": ()}
    evaluate("resumed", "resumed/config.yaml", **few, **{"model.terms": "path_loss, stations, weather"})
    with pytest.raises(UserError, match=r"model\.terms: .* was trained with path_loss,stations,weather, and keeps"):
        evaluate("resumed", **few, **{"model.terms": "path_loss"})
    with pytest.raises(UserError, match=r"model\.terms: cannot change on resume"):
        fit(ckpt_path="resumed", **{"model.terms": "path_loss"})
