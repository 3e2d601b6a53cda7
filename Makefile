# Each target builds its own virtual environment, at the versions in constraints.txt.
PYTHON ?= python3
INSTALL = -m pip install --quiet --constraint constraints.txt

.PHONY: fit test lint benchmarks

fit: .venv/ready
	.venv/bin/python -m wd_lightning fit $(ARGS)

test: .venv-dev/ready
	.venv-dev/bin/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

# rl_zoo3 is needed for one data file, and mobile-env would bring a second pygame, and SheepRL video tools.
benchmarks: .venv-dev/ready
	.venv-dev/bin/python $(INSTALL) --no-deps rl_zoo3 mobile-env svgpath2mpl sheeprl
	.venv-dev/bin/python $(INSTALL) mujoco imageio hydra-core python-dotenv rich opencv-python-headless
	.venv-dev/bin/python benchmarks/speed.py
	.venv-dev/bin/python benchmarks/release.py
	.venv-dev/bin/python benchmarks/scaling.py
	.venv-dev/bin/python benchmarks/limits.py
	.venv-dev/bin/python benchmarks/learning.py --workers 2

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(INSTALL) --editable .
	touch $@

.venv-dev/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/python $(INSTALL) --editable '.[dev]'
	touch $@
