"""The type and range of every setting but the agent's and the env's. `conf` has their values and meanings."""

from dataclasses import InitVar, dataclass
from typing import Annotated, Any, Literal

from rl.config.agent_section import AgentSection
from rl.config.env_sections import AtariConfig, CartPoleConfig, GymConfig, PythonEnvConfig
from rl.config.schema import Rule
from rl.config.types import (
    BatchSize,
    Count,
    Device,
    NonNegative,
    Positive,
    PositiveCount,
    Probability,
    Schedule,
    Small,
    Width,
    at_most,
)
from rl.errors import UserError


@dataclass(frozen=True)
class Convolution:
    channels: Small
    kernel: Small
    stride: Small
    padding: Annotated[Count, at_most(2**8)]


@dataclass(frozen=True)
class HadamaxBlock:
    channels: Small
    kernel: Small
    pool: Small
    stride: Small  # Of the pooling.


@dataclass(frozen=True)
class NetworkConfig:
    name: str
    normalize_input: bool
    still_gain: Probability
    convolutions: list[Convolution] | None
    impala_channels: list[Small]
    spectral_norm: bool
    layer_norm: Literal[False, True, "plain"]
    vector_units: list[Width]
    hidden_units: Width
    shared_hidden: bool
    encoder: dict[str, Any]
    hadamax_blocks: list[HadamaxBlock]
    activation: Literal["relu", "gelu", "tanh"]
    initializer: Literal["default", "he", "xavier"]
    recurrent: Literal["none", "lstm"] | None
    recurrent_units: Small

    @property
    def state_size(self) -> int:
        """How many numbers the network carries from one step of an env to the next."""
        return 2 * self.recurrent_units if self.recurrent else 0

    def __post_init__(self) -> None:
        if self.recurrent == "none":
            vars(self)["recurrent"] = None
        if self.hadamax_blocks and self.impala_channels:
            raise UserError("network.hadamax_blocks and network.impala_channels exclude each other. Set one to [].")
        if self.encoder and not self.encoder.get("_target_"):
            raise UserError("network.encoder._target_ is missing. Name your nn.Module with it, as in my_file.Encoder.")


@dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["adam", "adamw", "radam", "rmsprop", "centered_rmsprop"]
    learning_rate: Annotated[NonNegative, at_most(1000)]
    rate_factor: Schedule
    epsilon: Positive
    square_decay: Annotated[float, Rule(lambda x: 0 <= x < 1, "at least 0 and less than 1")]
    max_grad_norm: Positive | None
    weight_decay: NonNegative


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
    tf32: bool | None
    bf16: bool
    deterministic: bool
    overlap: bool


@dataclass(frozen=True)
class DistributedConfig:
    timeout_seconds: Annotated[float, Rule(lambda x: 1 <= x <= 1e6, "from 1 to 1e6")]


@dataclass(frozen=True)
class LogConfig:
    every_steps: PositiveCount
    wandb: dict[str, Any]


@dataclass(frozen=True)
class EvalConfig:
    episodes: Annotated[Count, at_most(2**20)]
    every_steps: Count
    num_envs: BatchSize
    epsilon: Probability
    clip_steps: Count
    max_episode_steps: PositiveCount | None
    noise: bool
    greedy_after: Count | None

    def epsilon_at(self, steps: int) -> float:
        return 0.0 if self.greedy_after is not None and steps > self.greedy_after else self.epsilon

    def acting_at(self, steps: int) -> str:
        """Return how an evaluation after so many steps of training chooses its actions."""
        return f"epsilon {self.epsilon_at(steps):g}" + ", noisy layers on" * self.noise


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
    init_from: str | None
    callbacks: list[Any]
    env: AtariConfig | CartPoleConfig | GymConfig | PythonEnvConfig
    agent: AgentSection
    network: NetworkConfig
    optimizer: OptimizerConfig
    replay: ReplayConfig | None
    learner: LearnerConfig
    distributed: DistributedConfig
    log: LogConfig
    eval: EvalConfig
    checkpoint: CheckpointConfig
    # The keys that the user typed, each with whether that changed its value. They are neither stored nor compared.
    keys_typed: InitVar[dict[str, bool] | None] = None

    @property
    def typed(self) -> set[str]:
        return set(vars(self)["keys_typed"])

    @property
    def given(self) -> set[str]:
        """The keys whose values the user changed."""
        return {key for key, changed in vars(self)["keys_typed"].items() if changed}

    def without_typed(self, key: str) -> dict[str, bool]:
        return {name: changed for name, changed in vars(self)["keys_typed"].items() if name != key}

    def __post_init__(self, keys_typed: dict[str, bool] | None) -> None:
        vars(self)["keys_typed"] = keys_typed or {}
        if self.replay is None and getattr(self.agent.agent_class, "needs_replay", False):
            raise UserError("replay=null is not valid: this agent learns from a replay.")
        if self.network.recurrent and not self.agent.agent_class.can_be_recurrent:
            cause = (
                "learns from a replay, which keeps single steps and not sequences" if self.replay else "has no memory"
            )
            raise UserError(
                f"network.recurrent={self.network.recurrent} cannot apply: agent={self.agent.name} {cause}. "
                "Use agent=ppo or agent=pqn, or give it a few steps with env.frame_stack."
            )
        if self.network.normalize_input and self.replay is None and self.agent.arguments.get("warmup_steps") == 0:
            raise UserError(
                "network.normalize_input=true needs observations to measure. "
                "Set agent.warmup_steps=9600, or network.normalize_input=false."
            )
