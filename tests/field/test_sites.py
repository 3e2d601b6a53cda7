"""Learning a site from logs, and scoring and asking the model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import FROM_LOGS, QUIET, assert_same_run, flags, load, logged_steps
from made_up_site import MAST_DEG, NOISE_DB, flight, places_of, signal_db
from PIL import Image

from wd_lightning import evaluate, fit, load_model
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.terms.kriging import Kernel, Process, Soundings, heading_features
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError
from wd_lightning.reports.site.coverage import coverage_of
from wd_lightning.reports.site.figures import log_figures
from wd_lightning.training.resume import resumed_settings


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_the_process_agrees_with_one_exact_conditioning():
    torch.manual_seed(0)
    offsets, time = 40 * torch.randn(30, 3), torch.arange(30.0)
    headings = heading_features(offsets, torch.randn(30, 2))
    every = Soundings(offsets, headings, time, (time >= 20).float(), torch.ones(30), torch.randn(30))
    covariance, given = Kernel().among(every).double(), torch.tensor([0, 2, 5])
    process = Process(Kernel(), every.rows(slice(20)))
    means, variances = process.forecast(every.rows(slice(27, 30)), every.rows(slice(20, 25)), given)
    for mean, variance, row, known in zip(means, variances, range(27, 30), 20 + given, strict=True):
        weights = torch.linalg.solve(covariance[:known, :known], covariance[:known, row])
        assert mean == pytest.approx(float(weights @ every.gain[:known].double()), abs=1e-3)
        assert variance == pytest.approx(float(covariance[row, row] - weights @ covariance[:known, row]), abs=1e-3)


def test_the_map_has_what_persists_and_the_history_adds_the_day(site_run):
    model, new = load_model(site_run), flight(9, offset_db=7)[20:]
    route, truth = new.drop(columns="rsrp_dbm")[100:], signal_db(places_of(new))[100:]
    mean, std = model.forecast(route)
    assert mean.shape == std.shape == (80, 1) and model.users(route) == [""]
    assert rms(mean[:, 0] - truth) < 1  # the antenna's lobes alone are 5.7 dB
    assert rms(model.forecast(route.drop(columns="time"))[0][:, 0] - truth) < 1
    informed, narrower = model.forecast(route, history=new[:100])
    assert rms(informed[:, 0] - truth - 7) < 1 and NOISE_DB * 0.8 < narrower.mean() < std.mean()
    dated = new.set_index(pd.to_datetime(new["time"].to_numpy(), unit="s")).drop(columns="time")
    np.testing.assert_allclose(model.forecast(dated[100:], dated[:100])[0], informed, atol=1e-3)
    with pytest.raises(UserError, match="far from the run's area"):
        model.forecast(route.assign(lat=route["lat"] + 1))
    with pytest.raises(UserError, match="needs a time"):
        model.forecast(route.drop(columns="time"), new)


def test_a_route_is_taken_as_it_is_meant(site_run):
    model, new = load_model(site_run), flight(9)
    route = new[100:].drop(columns="rsrp_dbm")
    mean, _ = model.forecast(route, new[:100])
    nearly = route.assign(tx_lat=MAST_DEG[0] + 1e-4, tx_lon=MAST_DEG[1])  # 11 m off, as a GPS may have it
    np.testing.assert_allclose(model.forecast(nearly, new[:100])[0], mean, atol=1e-3)
    np.testing.assert_allclose(model.forecast(route[:1], new)[0], mean[:1], atol=0.5)  # later rows are not used
    hover = pd.concat([route[:1]] * 12).assign(time=range(12), alt_m=[40] * 8 + [45, 50, 55, 60])
    assert model.forecast(hover)[0][0, 0] == pytest.approx(signal_db(places_of(hover))[0], abs=3)
    with pytest.warns(UserWarning, match="at no station's place"):
        model.forecast(nearly.assign(tx_lat=MAST_DEG[0] + 1e-3))


def test_dreams_read_the_same_map(site_run):
    model = load_model(site_run)
    log, gains, cell_m = flight(9)[20:], model.policy.model.gains, model.on_earth.scenario.cell_m
    own = torch.tensor(model.on_earth.site.map.metres(log["lat"], log["lon"]).T / cell_m).float()
    station = model.policy.radio_map.stations.places.expand(len(own), 1, 1, 2)
    clear = gains._plain_gain(Links.of(own[:, None], station, torch.ones(len(own), 1)))[:, 0, 0]
    assert rms(clear.numpy() - signal_db(places_of(log))) < 1


def test_eval_scores_other_flights_beside_the_baselines(cli, site_run):
    flight(9, offset_db=4).to_csv("=new.csv", index=False)
    summary = json.loads(cli("eval", "--ckpt_path", site_run, "--logs", "=new.csv", "--json", "--out", "out").out)
    errors, ahead = summary["map"]["rmse_db"], summary["forecast"]["rmse_db"]
    assert errors["model"] < errors["log_distance"] and errors["kriging"] < errors["log_distance"]
    assert ahead["model"] < min(ahead["kriging"], ahead["last_value"], 3) and summary["forecast"]["inside_90"] > 0.75
    rows, log = pd.read_csv("out/forecast.csv"), pd.read_csv("=new.csv")["rsrp_dbm"]
    assert rows["line"].tolist() == list(range(63, 202, 10)) and set(rows["file"]) == {"'=new.csv"}
    assert ahead["last_value"] == pytest.approx(rms(log.diff(20)[rows["line"] - 2]))
    # The last forecast saw nothing after its own moment, and is what Python gives.
    log = pd.read_csv("=new.csv")
    mean, _ = load_model(site_run).forecast(log[172:].drop(columns="rsrp_dbm"), log[:172])
    assert mean[19, 0] == pytest.approx(rows["model"].iloc[-1], abs=0.01)
    assert all(np.std(Image.open(f"out/{name}.png")) > 10 for name in ("radio_map", "signal"))


def test_what_cannot_be_scored_is_refused(cli, site_run):
    assert "--logs" in cli("eval", "--ckpt_path", site_run, status=2).err
    assert "simulator" in cli("eval", "--ckpt_path", "default", "--logs", site_run.parent / "0.csv", status=2).err
    with pytest.warns(UserWarning, match="has learned from it"):
        evaluate(site_run, logs=site_run.parent / "0.csv")


def test_a_resume_is_exact_and_knows_its_logs(cli):
    Path("logs").mkdir()
    flight(0, seconds=60).to_csv("logs/a.csv", index=False)
    common = "fit", "--logs", "logs", *flags(FROM_LOGS | {"scenario.steps": 15, "logging.every_steps": 20})
    assert (
        "estimated from its signal" in cli(*common, "--steps", 80, "--run_dir", "whole", "--logging.images", "true").out
    )
    cli(*common, "--steps", 27, "--run_dir", "parts")
    shutil.move("logs", "moved")
    assert "is missing" in cli("fit", "--ckpt_path", "parts", "--steps", 80, status=2).err
    cli("fit", "--ckpt_path", "parts", "--steps", 80, "--logs", "moved")
    assert_same_run("whole", "parts")
    assert logged_steps("parts")["q/loss"] == logged_steps("parts")["world_model/loss"] == [20, 40, 60, 80]
    flight(1, seconds=60).to_csv("moved/a.csv", index=False)
    assert "has changed" in cli("fit", "--ckpt_path", "parts", status=2).err


@pytest.mark.usefixtures("unrendered")
def test_simulated_surveys_teach_an_agent_that_never_flew(cli):
    cli("eval", "--ckpt_path", "noisy", "--episodes", 5, "--baselines", "--out", "out")
    assert [path.stem[-1] for path in sorted(Path("out/logs").iterdir())] == list("12345")
    steps, log = pd.read_csv("out/steps.csv").query("episode == 2"), pd.read_csv("out/logs/flight_02.csv")
    np.testing.assert_allclose(log.query("user == 1")["reward"][1:], steps["reward"], atol=1e-4)
    run = fit(QUIET, {"imagination.starts": 8, "q.updates_per_step": 0.1}, logs="out/survey/*[1-4].csv", steps=400)
    assert (run.settings.scenario.cell_m, run.settings.scenario.step_s, run.site.stations) == (4, 1, {})
    assert evaluate(run.folder, "noisy", episodes=20, baselines=()).summary()["gap_closed"] > 0.65
    scores = evaluate(run.folder, logs="out/survey/flight_05.csv").summary()
    assert scores["forecast"]["rmse_db"]["model"] < scores["forecast"]["rmse_db"]["last_value"]
    assert 0.75 < scores["forecast"]["inside_90"] < 0.99
    log = pd.read_csv("out/survey/flight_05.csv")
    mean, _ = load_model(run.folder).forecast(log[500:520].drop(columns="gain_db"), log[:500])
    assert mean.shape == (20, 10) and rms(mean[range(20), np.tile(range(10), 2)] - log["gain_db"][500:520]) < 3


def test_cells_come_and_go_between_a_run_and_its_scoring():
    def cells(seed):
        log = flight(seed, seconds=100)
        return log.assign(pci=np.where(log["time"].between(43, 62), 202, 101), earfcn=6300)

    cells(0).to_csv("learned.csv", index=False)
    run = fit(FROM_LOGS, logs="learned.csv", steps=1).folder
    other = cells(1).drop(columns="earfcn").astype({"pci": float})
    other.loc[90:93, "pci"] = 404
    other.drop(columns=["pci", "rsrp_dbm"]).to_csv("track.csv", index=False)
    other[["time", "pci", "rsrp_dbm"]].to_csv("radio.csv", index=False)
    with pytest.warns(UserWarning, match="user 404 is not one of the run's.* 4 rows"):
        results = evaluate(run, logs=["track.csv", "radio.csv"], **{"logs.hole_db": -85})
    assert results.mapped["user"].value_counts().to_dict() == {"pci=101 carrier=6300": 64, "pci=202 carrier=6300": 20}
    with pytest.warns(UserWarning, match="user 404"):
        assert load_model(run).forecast(other[95:].drop(columns="rsrp_dbm"), other[:95])[0].shape == (5, 2)
    coverage = coverage_of(results.model, 40)
    assert set(coverage.server[np.isfinite(coverage.best_db)]) == {0, 1} and coverage.hole_db == -85
    assert {"best_server", "coverage"} < log_figures(results).keys()

    # A run from version 0.2 has no record of its columns, and may have merged what is now told apart.
    contents = load(run)
    del contents["wd_lightning"]["site"]["columns"]
    torch.save(contents, run / "last.ckpt")
    with pytest.raises(UserError, match=r"other stations.*logs\.user_column"):
        resumed_settings(Checkpoint(run), [{"logs.user_column": "none"}])
    with pytest.warns(UserWarning, match="are now named 101, 202"):
        assert resumed_settings(Checkpoint(run), [{"logs.user_column": "pci"}]).logs.user_column == "pci"
