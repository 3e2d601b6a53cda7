"""A GPU in each precision, beside one thread of the same machine's CPU: `python benchmarks/gpu.py [AGENT...]`."""

import sys
import tempfile
import time

import torch
from tabulate import tabulate

from wd_lightning import evaluate, fit

EPISODES = {"default": 6, "fleet": 2, "paper": 20}
DEVICES = [("cpu", "32-true"), ("gpu", "32-true"), ("gpu", "bf16-mixed"), ("gpu", "16-mixed")]
QUIET = {"logging.progress": False, "logging.images": False, "validation.episodes": 0}


def timed(function, *args, **options):
    began = time.perf_counter()
    return function(*args, **options), time.perf_counter() - began


def measure(agent, accelerator, precision):
    """Half of the episodes come after a resume, and only those are timed."""
    device, episodes = {"trainer.accelerator": accelerator}, EPISODES[agent]
    with tempfile.TemporaryDirectory() as folder:
        first = fit(
            agent, QUIET, device, {"trainer.precision": precision}, seed=1, episodes=episodes // 2, run_dir=folder
        )
        run, fit_s = timed(fit, ckpt_path=folder, episodes=episodes)
        count = {"episodes": 5} if agent == "fleet" else {}
        evaluate(folder, baselines=(), **count, **device)  # the baselines are flown once
        results, eval_s = timed(evaluate, folder, baselines=(), **count, **device)
    return (
        agent,
        accelerator,
        precision,
        (run.steps - first.steps) / fit_s,
        eval_s,
        100 * results.summary()["gap_closed"],
    )


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    rows = []
    for agent in sys.argv[1:] or EPISODES:
        for device in DEVICES:
            rows.append(measure(agent, *device))
            print(*rows[-1], file=sys.stderr)
    print(tabulate(rows, ["", "", "", "steps/s", "eval, s", "gap closed, %"], "github", floatfmt=".1f"))
