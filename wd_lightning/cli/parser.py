"""The commands' flags. Any other `--name value` is a setting."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from wd_lightning.config.fields import leaves
from wd_lightning.config.loading import setting_value
from wd_lightning.config.names import full_name
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import presets, suggest
from wd_lightning.config.trace import PACE_SETTINGS, TABLE_SETTINGS, TRACED_TOWN
from wd_lightning.errors import UserError
from wd_lightning.files import expand


class Parser(argparse.ArgumentParser):
    """An argument parser that lists its own `flags`, so that they can be told from settings."""

    def __init__(self, **kwargs: Any) -> None:
        self.flags: list[str] = []
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **kwargs)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        """Add an argument as argparse does, and note its flags."""
        action = super().add_argument(*names, **options)
        self.flags += action.option_strings
        return action

    def error(self, message: str) -> NoReturn:
        """Raise a `UserError`, where argparse would print its usage and exit."""
        raise UserError(f"{message} (see {self.prog} --help)")


def natural(text: str) -> int:
    """Parse a whole number from 0, which may be written as 1e4."""
    number = int(text) if text.isdecimal() else float(text)
    if not (0 <= number < 2**63 and number == int(number)):
        raise ValueError(text)
    return int(number)


def count(text: str) -> int:
    """Parse a whole number from 1."""
    if not (number := natural(text)):
        raise ValueError(text)
    return number


def lat_lon(text: str) -> tuple[float, float]:
    """Parse "LAT,LON" in degrees, with or without brackets."""
    lat, lon = map(float, text.strip("[]() ").split(","))
    return lat, lon


def settings_help(beginnings: tuple[str, ...] = ("",), defaults: Mapping[str, Any] = {}) -> str:
    """List the settings whose names begin so, each with its default (or the one in `defaults`) and its meaning."""
    return "settings:\n" + "\n".join(
        f"  --{name} (default: {defaults.get(name, field.default)})\n      {field.description}"
        for name, field in leaves(Settings)
        if name.startswith(beginnings)
    )


def build() -> Parser:
    """Make the parser of all commands and their flags."""
    parser = Parser(prog="python -m wd_lightning", description="Wireless Dreamer: train, score and deploy it.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    fit = commands.add_parser("fit", help="train, or resume a run", epilog=settings_help())
    adjustable = "Also takes --scenario.*, --env.*, --planner.* and --trainer.* settings, and --validation.max_steps."
    evaluate = commands.add_parser(
        "eval", help="score checkpoints and your own policies beside baselines", epilog=adjustable
    )
    shared = "Any setting of `fit`, such as --episodes, applies to every run."
    compare = commands.add_parser("compare", help="train arms over seeds and report on them", epilog=shared)
    tune = commands.add_parser("tune", help="search settings with Optuna", epilog=shared)
    export = commands.add_parser("export", help="write a policy as one ONNX file", epilog=adjustable)
    share = commands.add_parser("share", help="copy a policy without its replay, its users and its paths")
    plan = commands.add_parser(
        "plan",
        help="write a mission for an autopilot",
        epilog="Also takes --scenario.*, --mission.* and --logs.hole_db.",
    )
    of_tracing = settings_help((*TABLE_SETTINGS, *PACE_SETTINGS), TRACED_TOWN)
    trace = commands.add_parser("trace", help="ray-trace a town's gains into a table", epilog=of_tracing)

    for command in (fit, evaluate):
        meaning = "flight logs to " + ("learn from" if command is fit else "score the model on")
        command.add_argument(
            "--logs", nargs="+", action="extend", metavar="FILE", help=f"{meaning}; or folders of them"
        )
    for command in (evaluate, plan):
        command.add_argument("--json", action="store_true", help="print one JSON object")
    for command in (fit, evaluate, tune, plan, trace):
        meaning = f"a YAML file or a preset ({', '.join(presets())}); later ones win"
        command.add_argument("--config", action="append", default=[], metavar="NAME_OR_FILE", help=meaning)
    for command in (fit, evaluate, export, share, plan):
        meaning = "a checkpoint, a run folder (its best.ckpt, or else last.ckpt), or a pretrained policy's name"
        if command is fit:
            meaning = "a checkpoint to resume, or a run folder (its last.ckpt)"
        command.add_argument("--ckpt_path", required=command in (export, share, plan), metavar="FILE", help=meaning)
    for command in (compare, tune):
        command.add_argument("--out", type=expand, required=True, metavar="DIR", help="where the runs and results go")
        command.add_argument("--workers", type=count, metavar="N", help="local processes (default: one a core)")
        command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on instead")

    for command in (evaluate, compare):
        meaning = "stop your policy once it is this far behind 0.1 s a decision (default: 30)"
        command.add_argument("--patience_s", type=float, metavar="S", help=meaning)

    meaning = "more rows: MODULE:FUNCTION or FILE.py:FUNCTION, a checkpoint, or a baseline; NAME=... renames one"
    evaluate.add_argument("--policy", dest="policies", nargs="+", action="extend", metavar="POLICY", help=meaning)
    fit.add_argument("--run_dir", metavar="DIR", help="the run's folder (default: a new one in checkpoints/)")
    fit.add_argument("--print_config", action="store_true", help="print all settings as YAML, and stop")
    meaning = "default: 200; with a fleet or users' values, 100; in your own environment, 20"
    evaluate.add_argument("--episodes", type=count, metavar="N", help=meaning)
    evaluate.add_argument("--seed", type=natural, metavar="N", help="picks the episodes (default: 0)")
    evaluate.add_argument("--validation", action="store_true", help="use the run's validation episodes")
    evaluate.add_argument(
        "--baselines", nargs="*", metavar="NAME", help="only these, random, hover and optimum; --out maps their routes"
    )
    evaluate.add_argument(
        "--out", type=expand, metavar="DIR", help="also write report.html, CSV files, figures and GIFs"
    )
    compare.add_argument(
        "arms",
        nargs="+",
        metavar="ARM",
        help="presets, files or name=value, joined by +; or a run, a baseline or policy=MODULE:FUNCTION",
    )
    compare.add_argument("--seeds", type=count, default=5, metavar="N", help="runs of each arm (default: 5)")
    compare.add_argument("--sweep", metavar="NAME=V,V", help="take every arm at each value, as in altitude_m=60,100")
    compare.add_argument("--eval_episodes", type=count, metavar="N", help="default: as for eval")
    compare.add_argument(
        "--threshold", type=float, metavar="X", help="gap closed (default: 0.8), or your task's return"
    )
    tune.add_argument("--space", type=expand, required=True, metavar="FILE", help="the YAML search space")
    tune.add_argument("--trials", type=count, required=True, metavar="N", help="the total, earlier ones included")
    tune.add_argument("--batch", type=count, default=4, metavar="N", help="trials proposed at a time (default: 4)")
    export.add_argument("--out", type=expand, required=True, metavar="FILE", help="the ONNX file")
    share.add_argument("--out", type=expand, required=True, metavar="FILE", help="the .ckpt file")
    share.add_argument("--station_names", action="store_true", help="keep them, as for a network's cells")
    plan.add_argument("--start", type=lat_lon, required=True, metavar="LAT,LON", help="where it takes off")
    plan.add_argument("--end", type=lat_lon, metavar="LAT,LON", help="default: the landing site, or the start")
    plan.add_argument("--altitude_m", type=float, metavar="M", help="above the start (default: the best level)")
    plan.add_argument(
        "--time_s", type=float, metavar="S", help="at that altitude (default: an episode's; no limit for connected)"
    )
    plan.add_argument("--speed_mps", type=float, metavar="V", help="default: a cell in each step")
    plan.add_argument("--out", type=expand, required=True, metavar="FILE", help=".plan, .waypoints or .geojson")
    trace.add_argument("scene", metavar="SCENE", help="Sionna RT's, such as munich; a scene's .xml; or buildings")
    trace.add_argument("--out", type=expand, required=True, metavar="FILE", help="the .npz file")
    parser.set_defaults(flags={name: c.flags for name, c in commands.choices.items()})
    return parser


def parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Split a command line into the command's own flags, and the settings by dotted name."""
    parser = build()
    by_command = parser.get_default("flags")
    flags = [flag for listed in by_command.values() for flag in listed]
    own = by_command.get(argv[0] if argv else "", ["--help"])
    words, rest, settings = iter(argv), [], {}
    for word in words:
        flag, equals, text = word.partition("=")
        if word in ("--start", "--end"):  # argparse would take a southern latitude for a flag
            word += f"={next(words, '')}"
        name = full_name(flag[2:]) if flag.startswith("--") and flag not in own else None
        is_setting = name and name.partition(".")[0] in Settings.model_fields and name not in ("logs", "validation")
        if name is None or (flag in flags and not is_setting):
            rest.append(word)
            continue
        if not is_setting:
            known = [known for known, _ in leaves(Settings)] + [flag.lstrip("-") for flag in flags]
            raise UserError(f"{name}: no such setting{suggest(name, known)}")
        if name == "env":
            raise UserError("env: is a group of settings; did you mean env.id?")
        if not equals and (text := next(words, "--")).startswith("--"):
            raise UserError(f"{name}: needs a value")
        settings[name] = setting_value(name, text)
    args = parser.parse_args(rest)
    return args, settings | ({"logs.files": args.logs} if getattr(args, "logs", None) else {})
