"""One training run: the Dyna loop, its data, its folder and its callbacks."""
