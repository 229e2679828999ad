"""The type and range of every setting but the agent's. Values and meanings are in the YAML files of `conf`."""

from dataclasses import InitVar, dataclass
from typing import Annotated, Any, Literal

from rl.config.agent_section import AgentSection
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
class AtariConfig:
    name: Literal["atari"]
    num_envs: BatchSize
    game: str | list[str]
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

    def __post_init__(self) -> None:
        games = self.games
        if not games or not all(isinstance(game, str) for game in games) or len(set(games)) < len(games):
            raise UserError(f"env.game={self.game} is not valid: it must be a name, or a list of different ones.")
        if isinstance(self.game, list) and not self.full_action_space:
            raise UserError("env.full_action_space=false cannot apply to a list of games, which share all 18 actions.")

    @property
    def games(self) -> list[str]:
        return self.game if isinstance(self.game, list) else [self.game]

    @property
    def protocol(self) -> str:
        """The settings without which a score cannot be compared with another."""
        sticky = f"sticky actions {self.repeat_prob:g}" if self.repeat_prob else "no sticky actions"
        noops = f"up to {self.max_noop_steps} no-ops" if self.max_noop_steps else "no no-ops"
        usual = [sticky, noops, f"frame skip {self.frameskip}", f"at most {self.max_episode_frames:,} frames"]
        others = {
            f"mode {self.mode}": self.mode is not None,
            f"difficulty {self.difficulty}": self.difficulty,
            "all 18 actions": self.full_action_space,
            "FIRE at the start": self.fire_reset,
            "ALE's own resets": self.exact_resets,
        }
        return ", ".join([*usual, *(text for text, holds in others.items() if holds)])


@dataclass(frozen=True)
class CartPoleConfig:
    name: Literal["cartpole"]
    num_envs: BatchSize
    max_episode_steps: PositiveCount
    device: Device | None

    @property
    def protocol(self) -> str:
        return f"at most {self.max_episode_steps:,} steps"


@dataclass(frozen=True)
class GymConfig:
    name: Literal["gym"]
    num_envs: BatchSize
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
        return self.protocol_with(None)

    def protocol_with(self, default_limit: int | None) -> str:
        """default_limit: what the made env was given, for want of a limit of its own."""
        limit = self.max_episode_steps or default_limit
        arguments = [f"{name}={value}" for name, value in self.kwargs.items()]
        wrappers = [str(each) for each in self.wrappers]
        return ", ".join([f"at most {limit:,} steps" if limit else "the env's own time limit", *arguments, *wrappers])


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
    tf32: bool
    bf16: bool
    deterministic: bool
    overlap: bool


@dataclass(frozen=True)
class DistributedConfig:
    timeout_seconds: Annotated[float, Rule(lambda x: 1 <= x <= 1e6, "from 1 to 1e6")]


@dataclass(frozen=True)
class LogConfig:
    every_steps: PositiveCount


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
