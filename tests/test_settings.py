from pathlib import Path

import pytest

from wd_lightning.config.run import load_settings
from wd_lightning.config.sources import presets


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
        ("--gamma 0.9", "did you mean q.gamma?"),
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
        ("--replay.capacity 1e12", "limit is 8 GiB"),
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
        ("--env.id Pendulum-v1", "continuous actions"),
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
        ("#" * 2_000_000, "limit of 1,000,000"),
    ],
    ids=range(10),
)
def test_bad_files(text, message):
    Path("bad.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_settings(["bad.yaml"])
