"""Runs the manual's commands and snippets, each page's in order, at a small budget."""

import json
import re
import shlex
from pathlib import Path

import pytest
from conftest import QUIET, ROOT, flags

from wd_lightning.config.fields import leaves
from wd_lightning.config.run import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MAKE_FIT = re.compile(r'make fit ARGS="(.*)"')
BRIEF = flags(QUIET | {"steps": 12, "episodes": "null", "validation.episodes": 1, "validation.max_steps": 20})
SMALLER = {
    "fit": BRIEF,
    "eval": ["--episodes", 1],
    "compare": [*BRIEF, "--seeds", 1, "--eval_episodes", 1],
    "tune": [*BRIEF, "--trials", 1],
    "export": ["--planner.kind", "none"],
    "plan": [],
    "share": [],
    "trace": ["--grid_size", 10, "--bounces", 0, "--logging.progress", "false"],
}
SHORT_EPISODES = "README comparing deployment extending fleets paper scenarios towns tracing training your-agent"
"""The pages whose simulated episodes may be cut to ten steps."""


def may_be_shortened(page, words):
    resumes = words[0] == "fit" and "--ckpt_path" in words
    other_world = {"--env.id", "--model.plugin", "--logs"} & set(words)
    flies = words[0] in ("fit", "eval", "compare", "tune")
    return page.stem in SHORT_EPISODES.split() and flies and not (resumes or other_world)


@pytest.mark.usefixtures("in_this_process", "unrendered")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    text, namespace, commands = page.read_text(), {}, 0
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for caption, language, code in re.findall(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL):
        if name := caption or "".join(re.findall(r"\A# (\w+\.\w+)\n", code)):
            Path(name).write_text(code)
        elif language == "python":
            exec(re.sub(r"100_000|(?<=episodes=)\d+", "1", code), namespace)
        elif language == "bash":
            for command in re.findall(
                r"python -m wd_lightning (.*)", MAKE_FIT.sub(r"python -m wd_lightning fit \1", code)
            ):
                words = shlex.split(command, comments=True)
                existing = words[0] == "compare" and (Path(words[1]).is_dir() or "policy=" in words[1])
                smaller = [] if words[0] == "eval" and "--logs" in words else SMALLER[words[0]]
                smaller = ["--episodes", 2] if "flown" in words else smaller  # so that users differ between flights
                smaller = [*flags(QUIET), "--steps", 30] if words[:2] == ["fit", "--logs"] else smaller
                smaller = ["--eval_episodes", 1] if existing else smaller
                cli(*words, *smaller, *["--scenario.steps", 10] * may_be_shortened(page, words))
                commands += 1
    assert commands == len(re.findall(r"^(?:\S*python -m wd_lightning|make fit) ", text, re.MULTILINE))


def test_every_setting_is_documented_as_it_is():
    rows = [f"| `{name}` | `{json.dumps(field.default)}` | {field.description} |" for name, field in leaves(Settings)]
    documented = (
        (ROOT / "docs/settings.md").read_text().partition("| Setting | Default | Meaning |\n|---|---|---|\n")[2]
    )
    assert documented.splitlines() == rows
