"""The type and range of every setting but the agent's. Values and meanings are in the YAML files of `conf`."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from rl.config.agent_section import AgentSection
from rl.config.schema import Rule
from rl.config.types import Count, Device, NonNegative, Positive, PositiveCount, Probability, Schedule
from rl.errors import UserError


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
    agent: AgentSection
    network: NetworkConfig
    optimizer: OptimizerConfig
    replay: ReplayConfig | None
    learner: LearnerConfig
    distributed: DistributedConfig
    log: LogConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig

    def __post_init__(self) -> None:
        if self.network.normalize_input and self.replay is None and self.agent.arguments.get("warmup_steps") == 0:
            raise UserError(
                "network.normalize_input=true needs observations to measure. "
                "Set agent.warmup_steps=9600, or network.normalize_input=false."
            )
