import os
import shlex
import shutil
from pathlib import Path

import pytest
from conftest import SMALL, flags, process

from wd_lightning.config.idle import names_in, rules
from wd_lightning.config.loading import load_settings
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import presets
from wd_lightning.errors import UserError
from wd_lightning.training.new_run import new_settings


def test_numbers_in_files_and_flags(cli):
    text = "q:\r\n  learning_rate: 1e-3\r\nscenario.channel.frequency_hz: 2.8e10\r\nreplay: {capacity: 1e4}  # é\r\n"
    Path("réglages 1.yaml").write_text(text, encoding="utf-8-sig", newline="")
    printed = cli(
        "fit", "--config", "réglages 1.yaml", "--steps", "1e4", "--model.learning_rate=5e-4", "--print_config"
    )
    Path("all.yaml").write_text(printed.out)
    s = load_settings(["all.yaml"])
    assert (s.q.learning_rate, s.scenario.channel.frequency_hz, s.model.learning_rate) == (1e-3, 2.8e10, 5e-4)
    assert (s.replay.capacity, s.steps, s.episodes) == (10_000, 10_000, None)


@pytest.mark.parametrize("preset", presets())
def test_printed_config_reads_back(cli, preset):
    Path("all.yaml").write_text(cli("fit", "--config", preset, "--print_config").out)
    assert load_settings(["all.yaml"]) == load_settings([preset])


def test_keyword_arguments_arrive_as_given():
    kwargs = {"bands": {"2.4GHz": 3}, "mode": None}
    assert load_settings([{"env": {"id": "Mine-v0", "kwargs": kwargs}}]).env.kwargs == kwargs


def test_many_faults_are_cut_short_and_a_long_list_hides_none():
    with pytest.raises(UserError, match=r"wrong29: no such setting.*\nand more$"):
        load_settings([{f"wrong{number}": 1 for number in range(40)}])
    with pytest.raises(UserError, match=r"positions_m.*\nq\.gamma"):
        load_settings([{"scenario.users.positions_m": [["a", "b"]] * 120, "q.gamma": 7}])


def test_later_sources_win():
    settings = load_settings(["paper", "no_model", {"q.gamma": 0.5}])
    assert (settings.imagination.share, settings.q.gamma, settings.q.target_every) == (0, 0.5, 10)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--q.learning_rte 1", "did you mean q.learning_rate?"),
        ("--q.lr 1", "did you mean q.learning_rate?"),
        ("--resume run", "did you mean ckpt_path?"),
        ("--scenario.users.positions_m [[1,1]] --scenario.users.count 3", "1 users are given"),
        ("--gamma 0.9", "may be q.gamma or planner.gamma"),
        ("--ckpt-path x", "did you mean ckpt_path?"),
        ("--q.gamma 1.5", "q.gamma"),
        ("--q.gamma", "q.gamma: needs a value"),
        ("--q 3", "q: should be a group"),
        ("--episodes 0", "episodes"),
        ("--episodes 2.5", "episodes"),
        ("--episodes true", "episodes"),
        ("--scenario.cell_m .nan", "scenario.cell_m"),
        ("--scenario.cell_m inf", "scenario.cell_m"),
        ("--scenario.grid_size 1e6", "2048"),
        ("--scenario.users.count 1e6", "10000"),
        ("--scenario.steps 1e9", "100000"),
        ("--scenario.grid_size 2000 --scenario.steps 1000", "limit is 200,000,000"),
        ("--scenario.grid_size 2048 --scenario.flight.levels 32 --scenario.steps 1", "limit is 4,194,304"),
        ("--replay.capacity 3e7", "limit is 1 GiB"),
        ("--validation.episodes 1e4 --scenario.steps 201", "limit of 2,000,000"),
        ("--scenario.weather.sigma_cells 1e-200", "sigma_cells"),
        ("--scenario.flight.start middle", "centre, random or a cell"),
        ("--scenario.users.file ~$users.csv", "~$users.csv"),
        ("--trainer.devices [0]", "devices"),
        ("--trainer.devices 2", "single replay"),
        ("--trainer.accelerator mps", "trainer.accelerator"),
        ("--trainer.precision 8", "trainer.precision"),
        ("--config papre", "no such file or preset"),
        ("--config paper_dqn --planner.kind shooting", "model.kind none"),
        ("--env CartPole-v1", "env.id?"),
        ("--env.id wd_lightning/WeatherAwareUAV", "should be wd_lightning/WeatherAwareUAV-v0"),
        ("--scenario.channel.shadowing true", "shadowing has no effect"),
        ("--env.id Nowhere-v0", "env.id"),
        ("--env.id CartPole-v1 --env.kwargs.colour red", "colour"),
        ("--env.id CartPole-v1 --config city", "scenario"),
        ("--env.id tasks:Noise-v0 --env.kwargs.size 21168", "images"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(cli, words, message):
    assert message in cli("fit", *words.split(), status=2).err
    assert not list(Path().iterdir())


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 30)}]\n" for i in range(1, 9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nq: [", "line 2"),
        ("seed: 1\nseed: 2", "line 2.*duplicate"),
        ("q:\n\tgamma: 1", "line 2"),
        ("- 1", "name: value"),
        ("seed: !!python/object/apply:print [1]", "line 1"),
        ("a: " + "[" * 5000 + "]" * 5000, "depth"),
        ("a: &a [*a]", "limit of 16"),
        ("a" + ".a" * 400 + ": 1", "limit of 16"),
        (BOMB, "limit of 200,000"),
        ("a: [" + "1," * 490_000 + "]", "limit of 200,000"),
        ("#" * 2_000_000, "limit of 1,000,000"),
    ],
    ids=range(11),
)
def test_bad_files(text, message):
    Path("bad.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_settings(["bad.yaml"])


@pytest.mark.parametrize(
    "given",
    [
        {"model.members": 9},
        {"planner.sequences": 99},
        {"planner.optimism": 1},
        {"scenario.users.clusters": 5},
        {"scenario.users.speed_mps": 0.5},
        {"scenario.weather.rain_mm_h": 5},
        {
            "scenario.weather.rain_mm_h": 5,
            "scenario.weather.file": "rain.nc",
            "scenario.channel.model": "line_of_sight",
        },
        {"scenario.weather.intensity": 0.1, "scenario.weather.file": "rain.nc"},
        {"imagination.starts": 3, "imagination.share": 0},
        {"exploration.noise": 0.5, "scenario.flight.actions": "continuous"},
        {"exploration.noise": 0.5, "model.kind": "ensemble"},
        {"q.duelling": False, "model.kind": "ensemble", "scenario.flight.actions": "continuous"},
        {"scenario.masts.sectors": 6},
    ],
    ids=str,
)
def test_a_setting_that_does_nothing_is_named(given):
    with pytest.warns(UserWarning, match=f"{next(iter(given))} has no effect"):
        load_settings([given])


def test_each_rule_of_idle_settings_names_real_ones():
    for _, listed, _ in rules(Settings()):
        group, *names = listed.split()
        assert all(names_in(f"{group} {name}") for name in names), listed


@pytest.mark.filterwarnings("error")
def test_a_setting_is_judged_under_the_preset_that_the_actions_bring():
    given = {"model.kind": "ensemble", "scenario.flight.actions": "continuous", "q.trace": 0.5}
    assert new_settings([given]).imagination.horizon > 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preset", presets())
def test_a_presets_own_settings_are_not_blamed_on_the_user(preset):
    actions = {"scenario.flight.actions": "continuous"} if preset == "continuous" else {}
    load_settings([load_settings([preset, "no_model", actions]).tree()])


def test_the_preset_continuous_is_not_taken_for_the_uavs_velocities():
    with pytest.warns(UserWarning, match="actions stay discrete.*scenario.flight.actions continuous"):
        load_settings(["noisy", "continuous"])


def test_the_home_folder_and_odd_names_in_paths(cli, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd() / "home"))
    out = cli("fit", *flags(SMALL), "--steps", 1, "--run_dir=-dash").out
    cli(*shlex.split(out.partition("Evaluate:")[2].splitlines()[0])[3:], "--episodes", 1)
    shutil.copytree("-dash", "home/run")
    cli("fit", *flags(SMALL), "--steps", 1, "--init_from", "~/run", "--run_dir", "~/tuned")
    assert Path("home/tuned/last.ckpt").exists()


def test_a_folder_that_may_not_be_entered(cli, monkeypatch):
    def refuse(path, stat=Path.stat, **options):
        if path.name == "shut":
            raise PermissionError(13, "Permission denied", str(path))
        return stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", refuse)
        error = cli("eval", "--ckpt_path", "shut", status=2).err
    assert "shut: Permission denied" in error


def test_help_prints_on_any_console():
    assert "imagination.share" in process("fit", "--help", env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
