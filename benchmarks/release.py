"""Times beside those of version 0.2.0, which is taken from git: `python benchmarks/release.py`. Use a quiet machine."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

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


def command(name, *words):
    """A job: given a version's tree and a new folder, it returns its figures by name."""
    return lambda tree, folder: {name: python(tree, "-m", "wd_lightning", *(w.format(folder) for w in words))[0]}


def export(policy):
    return command(f"export of {policy}, s", "export", "--ckpt_path", policy, "--out", "{}/policy.onnx")


def decisions(tree, folder):
    """In `town`, but in `default` for the release, which has no towns."""
    policy, file = "town" if tree == HERE else "default", folder.parent / "decider.onnx"
    if not file.exists():
        python(tree, "-m", "wd_lightning", "export", "--ckpt_path", policy, "--out", file)
    names = (f"{interface} in town, against the release's on default, ms" for interface in ("predict", "ONNX"))
    return dict(zip(names, map(float, python(tree, "-c", DECISIONS, policy, file)[1].split()), strict=True))


JOBS = [command("bare fit, s", "fit", "--run_dir", "{}"), export("fleet"), *[export("default"), decisions] * 3]
"""The versions take turns at each, as a machine's speed drifts. Of a job that is repeated, the median counts."""


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "release")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", HERE, tree], check=True)
        subprocess.run(["git", "-C", tree, "checkout", "--quiet", RELEASE], check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "wd_lightning"], check=True)
        versions = {"0.2.0": tree, "now": HERE}
        rows = []
        for number, job in enumerate(JOBS):
            rows.append({})
            for version, source in versions.items():
                (folder := Path(scratch, version, str(number))).mkdir(parents=True)
                rows[-1][version] = job(source, folder)
    table = pd.concat(map(pd.DataFrame, rows)).groupby(level=0, sort=False).median()
    print(table.assign(ratio=table["now"] / table["0.2.0"]).to_markdown(floatfmt=".2f"))
