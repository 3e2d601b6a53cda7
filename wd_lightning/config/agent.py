"""Settings of the agent. The defaults are the default agent's; `configs/` has the others'."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from wd_lightning.config.fields import Count, Fraction, Natural, NonNegative, Positive, Section, setting
from wd_lightning.config.link_prior import LinkPrior
from wd_lightning.config.weather_prior import WeatherPrior

Width = Annotated[Count, Field(le=4096)]
Layers = Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)]
Batch = Annotated[Count, Field(le=16_384)]
Unit = Literal["steps", "episodes"]
TERMS = ("path_loss", "stations", "buildings", "links", "weather")
VEHICLE_MODELS = ("belief", "structured")


def term_key(name: str) -> str:
    """What an entry of `model.terms` is called in a checkpoint: its own name, or that of a module:Class's class."""
    return name.rpartition(":")[2].replace(".", "_")


class Q(Section):
    hidden: Layers = setting((48, 48), "widths of the Q-network's hidden layers")
    duelling: bool = setting(True, "discrete actions: predict a state's value and each action's advantage apart")
    layer_norm: bool = setting(False, "normalise the hidden layers")
    double: bool = setting(
        False, "discrete actions: pick the next with the acting network, and value it with the target"
    )
    gamma: Fraction = setting(0.85, "discount; 1 is for tasks whose episodes terminate")
    trace: Fraction = setting(0.4, "λ: how far a target looks along the steps that followed")
    learning_rate: Positive = setting(1e-3, "Adam's rate", le=1)
    clip_norm: Positive = setting(1.0, "largest gradient norm")
    batch_size: Batch = setting(384, "real transitions in a batch; with a belief, imagined ones too")
    updates_per_step: NonNegative = setting(0.5, "updates for each real step", le=100)
    target_every: Count = setting(100, "time between copies to the target network, in loop.unit")
    untrusted_pace: Fraction = setting(
        1.0, "share of the way that a copy goes with no trust; more where episodes terminate", gt=0
    )
    averaging: Fraction = setting(0.5, "act with an average of the weights, which keeps this share at each copy", lt=1)
    difference_weight: NonNegative = setting(10.0, "extra weight on errors between a state's imagined actions")


class ModelSettings(Section):
    kind: Literal["belief", "structured", "ensemble", "published", "plugin", "none"] = setting(
        "belief", "the world model; model.plugin sets it to plugin"
    )
    plugin: str | None = setting(None, "your own world model, as module:Class")
    terms: tuple[str, ...] = setting(TERMS, "belief: the terms of a gain, each built in or module:Class", min_length=1)
    links: LinkPrior = LinkPrior()
    weather: WeatherPrior = WeatherPrior()
    normalise: bool = setting(True, "scale observations and rewards by their running statistics")
    hidden: Width = setting(32, "width of the hidden layers")
    latent: Width = setting(16, "published: width of the encoder")
    members: Count = setting(4, "ensemble: number of networks", ge=2, le=32)
    memory: Natural = setting(12, "structured: past steps that it keeps. A belief keeps all, or with 0 none", le=128)
    waves: Count = setting(31, "belief: plane waves in the map of the sky; more show finer weather", le=128)
    batch_users: Count = setting(
        96, "belief, structured: of more users than this, each training sample takes a random part"
    )
    symmetry: bool = setting(True, "belief, structured: use the symmetries that the environment declares")
    learning_rate: Positive = setting(0.06, "Adam's rate", le=1)
    clip_norm: Positive = setting(1.0, "largest gradient norm")
    batch_size: Batch = setting(5, "real transitions in a batch; with a belief, episodes")
    every: Count = setting(5, "time between updates, in loop.unit")
    updates: Count = setting(1, "updates each time", le=1000)

    @model_validator(mode="before")
    @classmethod
    def _plugin_sets_kind(cls, given: Any) -> Any:
        """So that a plug-in takes the place of a preset's model."""
        return given | {"kind": "plugin"} if isinstance(given, dict) and given.get("plugin") else given

    @field_validator("terms", mode="before")
    @classmethod
    def _split_terms(cls, given: Any) -> Any:
        """They may be typed as one text, with commas between."""
        return [name.strip() for name in given.split(",")] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.kind == "plugin" and not self.plugin:
            raise ValueError("kind plugin needs model.plugin, the module:Class of your model")
        if unknown := [name for name in self.terms if name not in TERMS and ":" not in name]:
            raise ValueError(f"terms has {unknown[0]!r}, which is not {', '.join(TERMS)} or a module:Class")
        if len(set(map(term_key, self.terms))) < len(self.terms):
            raise ValueError("terms has two of one name")
        return self

    @property
    def flies_moves(self) -> bool:
        """Whether the model needs a structure, and steers a Box by choosing among moves."""
        return self.kind in VEHICLE_MODELS

    @property
    def keeps_map(self) -> bool:
        """Whether the model maps the gains, which value iteration, fleets, logs and missing gains all need."""
        return self.kind == "belief"


class Imagination(Section):
    share: Fraction = setting(0.95, "ρ: the chance that a Q batch is imagined")
    starts: Batch = setting(128, "rollouts in an imagined batch; belief: episodes dreamt for each 400 updates of Q")
    horizon: Count = setting(100, "steps imagined from each", le=100)
    random_actions: Fraction = setting(0.25, "share of random actions in a rollout; the rest are greedy")
    all_actions: bool = setting(False, "imagine every action from each state of a rollout")
    gated: bool = setting(False, "imagine less when, and where, the model is not to be trusted")


class Planner(Section):
    kind: Literal["none", "value_iteration", "lookahead", "shooting"] = setting(
        "value_iteration", "planning at decision time"
    )
    horizon: Count = setting(20, "steps planned ahead", le=100)
    gamma: Fraction = setting(0.95, "value_iteration: its discount", lt=1)
    q_weight: NonNegative = setting(0.3, "value_iteration: weight of Q, which is added to the plan's value")
    flights: Natural = setting(
        96,
        "value_iteration, where users have values: flights imagined at a time; 0: plan on the next reward",
        le=4096,
    )
    optimism: NonNegative = setting(3.0, "structured: weight of a move's expected surprise, added to its reward")
    least_trust: Fraction = setting(0.0, "plan only while the model's trust is at least this")
    sequences: Count = setting(10, "shooting: action sequences for each first action", le=1000)


class Exploration(Section):
    start: Fraction = setting(1.0, "first ε")
    decay: Fraction = setting(0.6, "ε is multiplied by this at every step, or episode")
    unit: Unit = setting("episodes", "what ε decays with")
    floor: Fraction = setting(0.3, "last ε")
    hold_steps: Count = setting(12, "the longest that a random action is held", le=10_000)
    noise: Fraction = setting(0.2, "Box actions: the greatest deviation of the noise on a control, in half its range")
