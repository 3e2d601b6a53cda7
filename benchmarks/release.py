"""Times beside those of version 0.2.0, which is taken from git: `python benchmarks/release.py`. Use a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

RELEASE = "b6aac53"
HERE = Path(__file__).parents[1]
DECISIONS = """
import statistics, sys, timeit
import onnxruntime, wd_lightning
name, file = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, policy = onnxruntime.InferenceSession(file, options), wd_lightning.load_policy(name)
observation, _ = wd_lightning.WeatherAwareUAVEnv(name).reset(seed=0)
_, state = policy.predict(observation)
feed = {"observation": observation[None], "state": state}
for call in (lambda: policy.predict(observation, state), lambda: session.run(None, feed)):
    print(1000 * statistics.median(timeit.repeat(call, number=1, repeat=1000)))
"""
"""It prints the milliseconds of one decision, by `predict` and by ONNX, in either version."""


def python(tree, *words):
    """Run Python on the package in `tree`, and return the seconds that it took and what it printed."""
    began, variables = time.perf_counter(), os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *map(str, words)], cwd=tree, env=variables, check=True, capture_output=True)
    return time.perf_counter() - began, done.stdout


def measure(tree, folder, deciding):
    """The times of one version, whose decisions are those of the pretrained policy `deciding`."""
    folder.mkdir()
    times = {"bare fit, s": python(tree, "-m", "wd_lightning", "fit", "--run_dir", folder / "run")[0]}
    for name in dict.fromkeys(("default", "fleet", deciding)):
        export = "export", "--ckpt_path", name, "--out", folder / f"{name}.onnx"
        times[f"export of {name}, s"] = python(tree, "-m", "wd_lightning", *export)[0]
    _, printed = python(tree, "-c", DECISIONS, deciding, folder / f"{deciding}.onnx")
    names = (f"{interface} in town, against the release's on default, ms" for interface in ("predict", "ONNX"))
    return times | dict(zip(names, map(float, printed.split()), strict=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "release")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", HERE, tree], check=True)
        subprocess.run(["git", "-C", tree, "checkout", "--quiet", RELEASE], check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "wd_lightning"], check=True)
        then, now = measure(tree, Path(scratch, "then"), "default"), measure(HERE, Path(scratch, "now"), "town")
    rows = [[name, then[name], now[name], now[name] / then[name]] for name in then]
    print(tabulate(rows, ["", "0.2.0", "now", "ratio"], "github", floatfmt=".2f"))
