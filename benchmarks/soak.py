"""Long checks of a run's robustness: `python benchmarks/soak.py [kills|memory] [PRESET|logs|pendulum]`."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from lightning.pytorch import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wd_lightning import fit
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import load_scenario
from wd_lightning.evaluation.episode_set import draw
from wd_lightning.evaluation.simulated_logs import logs_of, survey_controller
from wd_lightning.sim.world import World

QUIET = {"logging.progress": False, "logging.images": False}


def sources(name, scratch):
    """A preset, a task with continuous actions, or the logs of five simulated survey flights."""
    if name == "pendulum":
        return {"env.id": "Pendulum-v1"}, QUIET
    if name != "logs":
        return name, QUIET
    world = World(load_scenario("noisy"))
    for number, log in enumerate(logs_of(world, draw(world, range(5)), survey_controller(world, range(5)))):
        log.to_csv(scratch / f"{number}.csv", index=False)
    return {"logs": str(scratch / "*.csv")}, QUIET


def kills(preset, scratch, count=6):
    """Kill a run at random moments, every other one while it writes a checkpoint; then compare with a whole run."""
    folder, generator, mid_save = scratch / "killed", random.Random(0), 0
    fit(*sources(preset, scratch), {"logging.checkpoint_s": 0.1}, steps=1, run_dir=folder)
    last, partial = folder / "last.ckpt", folder / ".wd_lightning.last.ckpt.partial"
    for kill in range(count):
        writes = {last.stat().st_mtime_ns}
        command = [sys.executable, "-m", "wd_lightning", "fit", "--ckpt_path", folder, "--episodes", "100000"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
            # A resume saves as it starts, and then after each round, which may be a small part of an episode.
            while (len(writes) < 3 or Checkpoint(last).episodes <= kill) and child.poll() is None:
                writes.add(last.stat().st_mtime_ns)
                time.sleep(0.01)
            time.sleep(generator.uniform(0, 0.6))
            while kill % 2 and not partial.exists() and child.poll() is None:
                pass
            assert child.poll() is None, "the run ended by itself"
            child.kill()
        mid_save += partial.exists()
        episodes = Checkpoint(last).episodes
        assert Checkpoint(folder).episodes <= episodes, "best.ckpt is ahead of last.ckpt"
    fit(ckpt_path=folder, episodes=episodes + 2)
    whole = fit(*sources(preset, scratch), episodes=episodes + 2, run_dir=scratch / "whole").folder
    weights = (Checkpoint(path).contents["state_dict"] for path in (last, whole / last.name))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (folder / "metrics.csv").read_bytes() == (whole / "metrics.csv").read_bytes()
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    for tag in events.Tags()["scalars"]:
        steps = [event.step for event in events.Scalars(tag)]
        assert steps == sorted(set(steps)), tag
    assert len(events.Scalars("train/return")) == episodes + 2
    print(f"{preset}: {count} kills, {mid_save} during a save; after {episodes + 2} episodes it equals a whole run")


def memory(preset, scratch):
    """Resident memory through 40 episodes, with a replay that is full after ten."""
    samples = {}

    class Sampler(Callback):
        def on_train_batch_end(self, trainer, dyna, *_):
            if dyna.actor.episodes not in samples:
                samples[dyna.actor.episodes] = dyna.actor.steps, psutil.Process().memory_info().rss / 2**20

    run = fit(
        *sources(preset, scratch),
        {"replay.capacity": 1000},
        episodes=40,
        run_dir=scratch / "run",
        callbacks=[Sampler()],
    )
    full = [mib for steps, mib in samples.values() if steps > run.settings.replay.capacity]
    first, last = max(full[: len(full) // 4]), max(full[-len(full) // 4 :])
    print(f"{preset}: peak {first:.0f} MiB in the first quarter after the replay filled, {last:.0f} MiB in the last")
    assert last < 1.05 * first


if __name__ == "__main__":
    check, name = [*sys.argv[1:], *("kills", "default")[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as directory:
        {"kills": kills, "memory": memory}[check](name, Path(directory))
