"""Each command calls the library and prints. Imports are late, so that --help and mistakes are quick."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from wd_lightning.config.sources import dump_yaml
from wd_lightning.errors import UserError
from wd_lightning.files import command_line
from wd_lightning.process import lasting_objects

Overrides = dict[str, Any]
"""The settings on the command line, by dotted name. Each command takes its parsed flags and these."""


def fit(args: Namespace, overrides: Overrides) -> None:
    """Train or resume a run, and print its scores and the commands that come next. Or only print its settings."""
    sources = [*args.config, overrides]
    if args.ckpt_path is None:
        with lasting_objects():
            from wd_lightning.training.new_run import new_settings

        with redirect_stdout(sys.stderr):
            settings = new_settings(sources)
    elif args.print_config:
        from wd_lightning.checkpoint import Checkpoint
        from wd_lightning.training.resume import resumed_settings

        settings = resumed_settings(Checkpoint(args.ckpt_path, resuming=True), sources)
    if args.print_config:
        print(dump_yaml(settings.tree()), end="")
        return
    with lasting_objects():
        from wd_lightning.checkpoint import Checkpoint
        from wd_lightning.training.fit import fit

    with redirect_stdout(sys.stderr):
        run = fit(*sources, run_dir=args.run_dir, ckpt_path=args.ckpt_path)
    print(f"Trained in all: episodes {run.episodes:,}, real steps {run.steps:,}")
    if run.validations:
        steps = "" if run.validation_steps is None else f", real steps {run.validation_steps:,}"
        print(f"Validation, besides: episodes {run.validation_episodes:,}{steps}")
    last = run.validations[-1] if run.validations else None
    for name, row in (("Last validation:", last), ("best.ckpt:      ", run.best)):
        if row:
            gap = "" if row["gap_closed"] is None else f", gap closed {row['gap_closed']:.1%}"
            basis = f"mean of {run.settings.validation.episodes}, at episode {row['episode']:,}"
            print(f"{name} return {row['return']:.1f}{gap} ({basis})")
    more = f"--episodes {2 * run.episodes}" if run.settings.episodes else f"--steps {2 * run.steps}"
    if run.site:
        from wd_lightning.reports.site.text import describe_site

        print(describe_site(run.site, run.settings.scenario))
    print(f"Run folder:  {run.folder}")
    print(f"Its policy:  {_in_words(Checkpoint(run.folder).origin())}")
    logs = " --logs OTHER_FLIGHTS" if run.settings.logs.files else ""
    print(f"Evaluate:    {run.command('eval')}{logs}")
    print(f"Resume:      {run.command('fit')} {more}")
    print(f"Curves:      {command_line('tensorboard', '--logdir', run.folder)}")


def _in_words(origin: dict[str, Any], name: str = "") -> str:
    """Say which policy a `Checkpoint.origin` is. Its file is left out where that is its `name` in a table."""
    file = "" if origin["file"] == name else f"{origin['file']}, "
    return file + "of step {step:,} and episode {episode:,}: {why}".format(**origin)


def evaluate(args: Namespace, overrides: Overrides) -> int:
    """Score policies, print the tables, and write the report if asked. Return 1 if a policy failed, or else 0."""
    with lasting_objects():
        from wd_lightning.evaluation.evaluate import evaluate
        from wd_lightning.evaluation.policy_names import named
        from wd_lightning.reports.evaluation.text import for_terminal, tables

    names = "policies", "episodes", "seed", "validation", "baselines", "patience_s"
    options = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if args.out:
        from wd_lightning.reports.evaluation.files import check_evaluation, write_evaluation

        policies = named(args.ckpt_path, args.policies or ()).values()
        inputs = check_evaluation(args.out, policies, [*args.config, overrides])
    with redirect_stdout(sys.stderr):  # whatever the user's environment prints is not the result
        results = evaluate(args.ckpt_path, *args.config, progress=True, **options, **overrides)
        if args.out:
            print(f"Wrote to {args.out}: {', '.join(write_evaluation(results, args.out, inputs))}")
    summary = results.summary()
    origins = summary.get("setup", {}).get("origins", {})
    scored = "".join(f"{name} is {_in_words(origin, name)}\n" for name, origin in origins.items())
    parts = [scored.rstrip(), *map(for_terminal, tables(summary))]
    print(json.dumps(summary) if args.json else "\n\n".join(filter(None, parts)))
    return _failed(summary.get("failures", {}))


def _failed(failures: dict[str, str]) -> int:
    """Print each failure, and return the exit status."""
    for name, failure in failures.items():
        print(f"error: {name} failed: {failure}", file=sys.stderr)
    return int(bool(failures))


def plan(args: Namespace, overrides: Overrides) -> None:
    """Plan a mission from a checkpoint, write its files, and print its summary."""
    from wd_lightning.field.missions.mission import writer_for
    from wd_lightning.field.missions.planning import plan
    from wd_lightning.field.missions.text import describe_mission

    writer_for(args.out)
    options = {name: getattr(args, name) for name in ("start", "end", "altitude_m", "time_s", "speed_mps")}
    mission = plan(args.ckpt_path, *args.config, **options, **overrides)
    print(f"Wrote {', '.join(map(str, mission.save(args.out)))}", file=sys.stderr)
    print(json.dumps(mission.summary()) if args.json else describe_mission(mission.summary()))


def compare(args: Namespace, overrides: Overrides) -> int:
    """Run a comparison and print its tables. Return 1 if a run failed, or else 0."""
    from wd_lightning.experiments.arms import parse_arms
    from wd_lightning.experiments.compare import compare

    arms = parse_arms(args.arms, args.sweep, overrides)
    names = "seeds", "eval_episodes", "threshold", "workers", "scheduler", "patience_s"
    outcome = compare(arms, args.out, **{name: getattr(args, name) for name in names})
    if outcome.text:
        print(f"{outcome.text}\nReport: {args.out / 'report.html'}")
    return _failed(outcome.failures)


def tune(args: Namespace, overrides: Overrides) -> int:
    """Run a search and print the best settings. Return 1 if a trial failed, or else 0."""
    from wd_lightning.experiments.tune import tune

    options = {name: getattr(args, name) for name in ("trials", "batch", "workers", "scheduler")}
    outcome = tune([*args.config, overrides], args.space, args.out, **options)
    print(", ".join(f"{count} {state}" for state, count in outcome.states.items()))
    print(f"Best validation return {outcome.score:.2f}, with:\n{dump_yaml(outcome.best)}", end="")
    print(f"Train with it: {command_line('python', '-m', 'wd_lightning', 'fit', '--config', args.out / 'best.yaml')}")
    return int("failed" in outcome.states)


def export(args: Namespace, overrides: Overrides) -> None:
    """Write a checkpoint's policy as an ONNX file, and print which it is and how often the two act alike."""
    with lasting_objects(), redirect_stdout(sys.stderr):  # a trace leaves little garbage, and the process ends with it
        from wd_lightning.checkpoint import Checkpoint
        from wd_lightning.deployment.export import export

        origin = Checkpoint(args.ckpt_path).origin()
        print("Tracing the policy, which can take a minute...")
        agreement = export(args.ckpt_path, args.out, progress=True, **overrides)
    print(f"Wrote {args.out}, from {_in_words(origin)}.")
    print(f"It chose the checkpoint's action on {agreement:.2%} of a sample of real steps.")


def share(args: Namespace, overrides: Overrides) -> None:
    """Write a copy of a checkpoint for sharing, without its replay, its users' names and its paths."""
    if overrides:
        raise UserError(f"{', '.join(overrides)}: share copies a policy as it is, and takes no settings")
    from wd_lightning.checkpoint import Checkpoint

    saved = Checkpoint(args.ckpt_path)
    saved.save_policy(args.out, args.station_names)
    print(f"Wrote {args.out}, from {_in_words(saved.origin())}.")
    if saved.settings.logs.files:
        print("It still shows where the site and its stations are, and where the UAV flew.")


def trace(args: Namespace, overrides: Overrides) -> None:
    """Trace a scene's gains into a table, and print the command that trains on it."""
    from wd_lightning.tracing.trace import trace

    out = trace(args.scene, args.out, *args.config, **overrides)
    print(f"Wrote {out}.")
    words = "fit", "--config", "town", "--scenario.channel.file", out
    print(f"Train on it: {command_line('python', '-m', 'wd_lightning', *words)}")


COMMANDS: dict[str, Callable[[Namespace, Overrides], int | None]] = {
    "fit": fit,
    "eval": evaluate,
    "compare": compare,
    "tune": tune,
    "export": export,
    "share": share,
    "plan": plan,
    "trace": trace,
}
