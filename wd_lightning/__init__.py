"""Wireless Dreamer. Importing the package registers its environments and loads no torch."""

from importlib import import_module
from typing import Any

import gymnasium as gym

__version__ = "0.3.0"

_LAZY = {
    "FairInputs": "evaluation.fair_inputs",
    "Objective": "objectives",
    "FlightTerm": "agent.models.belief.terms.base",
    "Model": "agent.models.base",
    "Scheduled": "objectives",
    "Term": "agent.models.belief.terms.base",
    "WeatherAwareUAVEnv": "sim.env",
    "evaluate": "evaluation.evaluate",
    "export": "deployment.export",
    "fit": "training.fit",
    "load_model": "evaluation.loaded_model",
    "load_pilot": "field.pilot.pilot",
    "load_policy": "checkpoint",
    "parallel_env": "sim.env.parallel",
    "plan": "field.missions.planning",
    "trace": "tracing.trace",
}

for _name, _scenario in (("WeatherAwareUAV-v0", None), ("WeatherAwareUAVFixed-v0", "fixed")):
    gym.register(
        f"wd_lightning/{_name}",
        entry_point="wd_lightning.sim.env:WeatherAwareUAVEnv",
        vector_entry_point="wd_lightning.sim.env.vector:WeatherAwareUAVVectorEnv",
        kwargs={"scenario": _scenario},
    )


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
