"""Makes the manual's pictures from the pretrained policies: `python docs/images/make.py [NAME...]`.

All are of worlds that the simulator draws. The two named paper-* come from the command in docs/paper.md instead.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

IMAGES = Path(__file__).resolve().parent
EVALUATIONS = {
    "town": ("--seed 1", {"dream.gif": "dream.gif", "flight.png": "town.png"}),
    "default": ("--seed 3", {"flight.png": "storm.png", "dream.png": "storm-dream.png"}),
    "harvest": ("--seed 1", {"flight.png": "harvest.png"}),
    "crossing": ("--seed 1", {"flight.png": "crossing.png"}),
    "fleet": ("--seed 1", {"flight.png": "fleet.png"}),
}
"""For each pretrained policy: the flags of its `eval`, and the names that its files get here."""


def keep(written: Path, name: str) -> None:
    """Copy a picture here; a still, at two thirds of its size and in few colours."""
    if written.suffix == ".gif":
        shutil.copy(written, IMAGES / name)
        return
    picture = Image.open(written).convert("RGB")
    smaller = picture.resize([side * 2 // 3 for side in picture.size], Image.Resampling.LANCZOS)
    smaller.quantize(128, Image.Quantize.FASTOCTREE).save(IMAGES / name, optimize=True)


def wd_lightning(command: str, folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "wd_lightning", *command.split()], cwd=folder, check=True)


def evaluation(policy: str, folder: Path) -> None:
    flags, names = EVALUATIONS[policy]
    wd_lightning(f"eval --ckpt_path {policy} --episodes 1 {flags} --out .", folder)
    for written, name in names.items():
        keep(folder / written, name)


def mission(folder: Path) -> None:
    """Follow the walkthrough: its first snippet writes the logs, and its commands learn from them and plan."""
    page = (IMAGES.parent / "keep-the-link.md").read_text()
    subprocess.run(
        [sys.executable, "-c", re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]], cwd=folder, check=True
    )
    for command in re.findall(r"^python -m wd_lightning (.*)", page, re.MULTILINE):
        wd_lightning(command, folder)
    keep(folder / "mission.png", "keep-the-link.png")
    keep(folder / "cell-map" / "radio_map.png", "radio-map.png")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [*EVALUATIONS, "mission"]:
        with tempfile.TemporaryDirectory() as scratch:
            if wanted == "mission":
                mission(Path(scratch))
            else:
                evaluation(wanted, Path(scratch))
