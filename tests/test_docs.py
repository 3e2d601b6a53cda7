"""Runs the manual's commands and snippets, each page's in order, at a small budget."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import QUIET, ROOT, flags
from PIL import Image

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
SHORT_EPISODES = (
    "README comparing deployment extending fleets paper scenarios towns tracing training your-agent your-town"
)
"""The pages whose simulated episodes may be cut to ten steps."""


def may_be_shortened(page, words):
    resumes = words[0] == "fit" and "--ckpt_path" in words
    other_world = {"--env.id", "--model.plugin", "--logs"} & set(words)
    flies = words[0] in ("fit", "eval", "compare", "tune")
    return page.stem in SHORT_EPISODES.split() and flies and not (resumes or other_world)


def fetch_the_benchmark():
    """The two files that its page asks for. A made-up map stands in for the published one."""
    shutil.copy(ROOT / "benchmarks/harvest_task.py", ".")
    picture = np.zeros((8, 8, 3), np.uint8)
    picture[3:5, 3:5], picture[:2, :2] = (255, 255, 0), (0, 0, 255)
    Image.fromarray(picture).save("manhattan32.png")


@pytest.mark.usefixtures("in_this_process", "unrendered")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    text, namespace, commands = page.read_text(), {}, 0
    if page.stem == "benchmark":
        fetch_the_benchmark()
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


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], file


def test_each_command_in_the_readmes_table_is_part_of_one_that_is_run():
    run = [set(line.split()) for page in PAGES for line in re.findall(r"-m wd_lightning (.*)", page.read_text())]
    listed = re.findall(rf"^\| .* \| `((?:{'|'.join(SMALLER)}) .*)` \|$", PAGES[0].read_text(), re.MULTILINE)
    assert listed
    for command in listed:
        words = {word for word in command.split() if not word.isupper()}  # capitals stand for the user's own values
        assert any(words <= whole for whole in run), command


def test_every_setting_is_documented_as_it_is():
    rows = [f"| `{name}` | `{json.dumps(field.default)}` | {field.description} |" for name, field in leaves(Settings)]
    documented = (
        (ROOT / "docs/settings.md").read_text().partition("| Setting | Default | Meaning |\n|---|---|---|\n")[2]
    )
    assert documented.splitlines() == rows
