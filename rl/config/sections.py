"""The type and range of every setting. Values and meanings are in the YAML files of `conf`."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from rl.config.schema import Rule
from rl.errors import UserError

_FITS_INT64 = Rule(lambda x: x < 2**63, "less than 2**63")
Count = Annotated[int, Rule(lambda x: x >= 0, "0 or more"), _FITS_INT64]
PositiveCount = Annotated[int, Rule(lambda x: x >= 1, "1 or more"), _FITS_INT64]
Positive = Annotated[float, Rule(lambda x: x > 0, "more than 0")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "0 or more")]
Probability = Annotated[float, Rule(lambda x: 0 <= x <= 1, "from 0 to 1")]
Device = Annotated[str, Rule(lambda x: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", x)), "auto, cpu, cuda or cuda:N")]


@dataclass(frozen=True)
class Schedule:
    start: Probability
    end: Probability
    steps: PositiveCount | None


@dataclass(frozen=True)
class AtariConfig:
    name: Literal["atari"]
    num_envs: PositiveCount
    game: str
    frameskip: PositiveCount
    frame_stack: PositiveCount
    repeat_prob: Probability
    max_noop_steps: Count
    max_episode_frames: PositiveCount
    color_mode: Literal["gray", "rgb", "ram"]
    rescale: bool
    full_action_space: bool
    mode: Count | None
    difficulty: Count | None
    exact_resets: bool
    fire_reset: bool
    warmup_steps: Count
    translate: bool | None
    consoles_per_warp: PositiveCount | None
    device: Device | None

    @property
    def protocol(self) -> str:
        """The settings without which a score cannot be compared with another."""
        sticky = f"sticky actions {self.repeat_prob:g}" if self.repeat_prob else "no sticky actions"
        noops = f"up to {self.max_noop_steps} no-ops" if self.max_noop_steps else "no no-ops"
        return f"{sticky}, {noops}, frame skip {self.frameskip}, at most {self.max_episode_frames:,} frames"


@dataclass(frozen=True)
class CartPoleConfig:
    name: Literal["cartpole"]
    num_envs: PositiveCount
    max_episode_steps: PositiveCount
    device: Device | None

    @property
    def protocol(self) -> str:
        return f"at most {self.max_episode_steps:,} steps"


@dataclass(frozen=True)
class GymConfig:
    name: Literal["gym"]
    num_envs: PositiveCount
    id: str | None
    factory: str | None
    kwargs: dict[str, Any]
    wrappers: list[Any]
    vectorization: Literal["sync", "async", "vector"]
    max_episode_steps: PositiveCount | None
    transforms: list[dict[str, Any]]
    frame_stack: PositiveCount | None
    device: Device | None

    @property
    def protocol(self) -> str:
        return f"at most {self.max_episode_steps:,} steps" if self.max_episode_steps else "the env's own time limit"


@dataclass(frozen=True)
class ObjectiveConfig:
    """What an agent maximises, as against the score that is logged."""

    discount: Probability
    clip_rewards: bool
    reward_scale: Positive
    terminal_on_life_loss: bool


@dataclass(frozen=True)
class QConfig(ObjectiveConfig):
    name: Literal["dqn", "rainbow", "btr"]
    batch_size: PositiveCount
    samples_per_insert: Positive
    target_period_updates: PositiveCount
    double: bool
    dueling: bool
    n_step: PositiveCount
    noisy: bool
    noise_scale: Positive
    distributional: bool
    atoms: Annotated[int, Rule(lambda x: x >= 2, "2 or more")]
    value_min: float
    value_max: float
    iqn: bool
    quantiles: PositiveCount
    munchausen: bool
    munchausen_scale: Probability
    munchausen_temperature: Positive
    munchausen_floor: Annotated[float, Rule(lambda x: x <= 0, "0 or less")]
    epsilon: Schedule
    epsilon_with_noise: bool

    def __post_init__(self) -> None:
        if self.value_min >= self.value_max:
            raise UserError(f"agent.value_min={self.value_min} must be less than agent.value_max={self.value_max}.")


@dataclass(frozen=True)
class A2CConfig(ObjectiveConfig):
    name: Literal["a2c"]
    rollout_steps: PositiveCount
    gae_lambda: Probability
    value_weight: NonNegative
    entropy_weight: NonNegative
    normalize_advantages: bool
    vtrace: bool
    groups: PositiveCount
    warmup_steps: Count

    def __post_init__(self) -> None:
        if self.rollout_steps % self.groups:
            raise UserError(
                f"agent.rollout_steps={self.rollout_steps} must be a multiple of agent.groups={self.groups}."
            )
        if self.groups > 1 and not self.vtrace:
            raise UserError(f"agent.groups={self.groups} learns from older policies' steps. Set agent.vtrace=true.")


@dataclass(frozen=True)
class PQNConfig(ObjectiveConfig):
    name: Literal["pqn"]
    rollout_steps: PositiveCount
    q_lambda: Probability
    epochs: PositiveCount
    batches: PositiveCount
    epsilon: Schedule
    warmup_steps: Count


AgentConfig = QConfig | A2CConfig | PQNConfig


@dataclass(frozen=True)
class Convolution:
    channels: PositiveCount
    kernel: PositiveCount
    stride: PositiveCount
    padding: Count


@dataclass(frozen=True)
class NetworkConfig:
    name: str
    normalize_input: bool
    still_gain: Probability
    convolutions: list[Convolution] | None
    impala_channels: list[PositiveCount]
    spectral_norm: bool
    layer_norm: bool
    vector_units: list[PositiveCount]
    hidden_units: PositiveCount
    shared_hidden: bool
    encoder: dict[str, Any]

    def __post_init__(self) -> None:
        if self.encoder and not self.encoder.get("_target_"):
            raise UserError("network.encoder._target_ is missing. Name your nn.Module with it, as in my_file.Encoder.")


@dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["adam", "radam", "rmsprop", "centered_rmsprop"]
    learning_rate: NonNegative
    rate_factor: Schedule
    epsilon: Positive
    square_decay: Annotated[float, Rule(lambda x: 0 <= x < 1, "at least 0 and less than 1")]
    max_grad_norm: Positive | None


@dataclass(frozen=True)
class ReplayConfig:
    capacity: PositiveCount
    min_size: Count
    prioritized: bool
    priority_exponent: Probability
    importance_exponent: Schedule

    def __post_init__(self) -> None:
        if self.min_size > self.capacity:
            raise UserError(
                f"replay.min_size={self.min_size} is more than replay.capacity={self.capacity} can hold. "
                "Lower the first or raise the second."
            )


@dataclass(frozen=True)
class LearnerConfig:
    cuda_graph: bool
    compile: bool
    tf32: bool
    bf16: bool


@dataclass(frozen=True)
class DistributedConfig:
    timeout_seconds: Annotated[float, Rule(lambda x: 1 <= x <= 1e6, "from 1 to 1e6")]


@dataclass(frozen=True)
class LogConfig:
    every_steps: PositiveCount


@dataclass(frozen=True)
class EvalConfig:
    episodes: Count
    every_steps: Count
    num_envs: PositiveCount
    epsilon: Probability
    clip_steps: Count


@dataclass(frozen=True)
class CheckpointConfig:
    every_steps: Count
    keep: PositiveCount
    replay: bool


@dataclass(frozen=True)
class Config:
    recipe: str | None
    seed: Count
    device: Device
    threads: Annotated[int, Rule(lambda x: 1 <= x <= 1024, "from 1 to 1024")] | None
    total_steps: PositiveCount
    run_dir: str | None
    resume: str | None
    env: AtariConfig | CartPoleConfig | GymConfig
    agent: AgentConfig
    network: NetworkConfig
    optimizer: OptimizerConfig
    replay: ReplayConfig | None
    learner: LearnerConfig
    distributed: DistributedConfig
    log: LogConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig

    def __post_init__(self) -> None:
        if isinstance(self.agent, QConfig) and self.replay is None:
            raise UserError(f"replay=null is not valid: agent={self.agent.name} learns from a replay.")
        if not isinstance(self.agent, QConfig) and self.network.normalize_input and not self.agent.warmup_steps:
            raise UserError(
                "network.normalize_input=true needs observations to measure. "
                "Set agent.warmup_steps=9600, or network.normalize_input=false."
            )
