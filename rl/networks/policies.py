"""The networks that agents train. `scaler` has no parameters, and `body.encoder` comes before the heads."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from envs.observations import Obs, leaves
from rl.config.sections import NetworkConfig
from rl.networks.acting import Policy, sample_actions
from rl.networks.encoders import Encoder, Features
from rl.networks.initializers import initialize
from rl.networks.layers import Head, QuantileEmbedding
from rl.networks.noise import BatchNoise, Layer, Noise, NoisyLinear, RowNoise, draw_for_batches, draw_for_rows
from rl.networks.rewards import RewardScale
from rl.networks.scaling import Scaler
from rl.networks.sparse.trunk import lay_out
from rl.networks.values import FixedQuantileValue, QuantileValue, ScalarValue
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState

# Up to this many actions, one small matrix product replaces the dueling streams' several operators.
_FEW_ACTIONS = 32


class Torso(nn.Module):
    """Raw observations -> [B, `features`], by the `network` settings. Put your own heads on it."""

    def __init__(self, config: NetworkConfig, spaces: Spaces) -> None:
        super().__init__()
        self.scaler = _scaler(config, spaces)
        self.encoder = Encoder(config, spaces, self.scaler.shapes)
        self.features = self.encoder.features
        initialize(self.encoder, config.initializer, outputs={})
        _place(self, spaces.device, self.encoder)

    def forward(self, obs: Obs, recall: RecurrentState | None = None) -> Tensor:
        return self.encoder(self.scaler(obs), recall).flat


class QBody(nn.Module):
    """Scaled input -> [B, A, size] outputs, through one stream or the two dueling ones of Wang et al. (2016)."""

    centring: Tensor | None

    def __init__(
        self,
        config: NetworkConfig,
        encoder: Encoder,
        actions: int,
        value: ScalarValue,
        *,
        dueling: bool,
        noise_scale: float | None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        is_implicit = isinstance(value, QuantileValue) and not isinstance(value, FixedQuantileValue)
        self.embedding = QuantileEmbedding(encoder.features) if is_implicit else None
        self._size = 1 if self.embedding else value.size  # Of one pass through a stream.
        self.action_stream = _stream(config, encoder.features, actions * self._size, noise_scale)
        self.state_stream = _stream(config, encoder.features, self._size, noise_scale) if dueling else None
        streams = filter(None, (self.action_stream, self.state_stream))
        initialize(self, config.initializer, outputs={stream.layers[-1]: 1.0 for stream in streams})
        self.noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]
        centring = torch.eye(actions) - 1 / actions if dueling and actions <= _FEW_ACTIONS else None
        self.register_buffer("centring", centring, persistent=False)

    def forward(
        self,
        x: Any,
        noise: Noise | BatchNoise | RowNoise = Noise.OFF,
        fractions: Tensor | None = None,
        recall: RecurrentState | None = None,
        *,
        with_features: bool = False,
    ) -> Any:
        """Return the outputs, or `with_features` a pair of them and the encoder's `Features`.

        x: a scaler's output, or the `Features` that the encoder has made of it.
        noise: how to draw it, or what was drawn for `noisy_layers`.
        """
        features = x if isinstance(x, Features) else self.encoder(x, recall)
        outputs = self._heads(features.flat, noise, fractions)
        return (outputs, features) if with_features else outputs

    def _heads(self, features: Tensor, noise: Noise | BatchNoise | RowNoise, fractions: Tensor | None) -> Tensor:
        noisy = self._with_noise(noise, features.shape[0])
        if self.embedding is not None:
            features = self.embedding(features, fractions)
        outputs = self.action_stream(features, noisy).float().unflatten(-1, (-1, self._size))
        if self.state_stream is not None:
            outputs = self._duel(self.state_stream(features, noisy).float().unsqueeze(-2), outputs)
        return outputs if self.embedding is None else outputs.squeeze(3).permute(1, 2, 0)

    def _with_noise(self, noise: Noise | BatchNoise | RowNoise, rows: int) -> Iterator[Layer] | None:
        layers = self.noisy_layers
        if noise is Noise.OFF or not layers:
            return None
        if isinstance(noise, Noise):
            noise = draw_for_rows(layers, rows) if noise is Noise.PER_ROW else draw_for_batches(layers, 1)[0]
        return iter(noise.apply(layers))

    def _duel(self, value: Tensor, advantages: Tensor) -> Tensor:
        """[..., 1, size], [..., A, size] -> the value plus the advantages, less their mean."""
        if self.centring is None or advantages.ndim > 3:
            return advantages + (value - advantages.mean(dim=-2, keepdim=True))
        return value.baddbmm(self.centring.expand(value.shape[0], -1, -1), advantages).float()


class QNetwork(Policy):
    """A Q-network, by default with none of Rainbow's parts. It gives Q-values without noise, and acts greedily."""

    def __init__(
        self,
        config: NetworkConfig,
        spaces: Spaces,
        value: ScalarValue | None = None,
        *,
        dueling: bool = False,
        noise_scale: float | None = None,
    ) -> None:
        super().__init__()
        self.num_actions = spaces.num_actions
        self.scaler = _scaler(config, spaces)
        self.value = value or ScalarValue()
        self.reward_scale = RewardScale(1.0)  # A built-in agent puts its own here.
        encoder = Encoder(config, spaces, self.scaler.shapes)
        self.body = QBody(config, encoder, spaces.num_actions, self.value, dueling=dueling, noise_scale=noise_scale)
        self.acting_body: QBody | None = None  # Gives the scores in place of `body`, as BBF's target network does.
        _place(self, spaces.device, encoder, [self.body.action_stream, self.body.state_stream])

    def forward(self, obs: Obs, recall: RecurrentState | None = None, *, noise: Noise | RowNoise = Noise.OFF) -> Tensor:
        leaf = next(iter(leaves(obs).values()))
        fractions = self.value.fractions(leaf.shape[0], leaf.device, random=False)
        outputs = (self.acting_body or self.body)(self.scaler(obs), noise, fractions, recall or self._peek(obs))
        return self.reward_scale.to_env_units(self.value.expectation(outputs))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.acting_body:  # It is never trained, so no pass may change its buffers.
            self.acting_body.eval()
        return self

    def _scores(self, obs: Obs, *, noise: bool, generator: torch.Generator | None) -> Tensor:
        if not noise or not self.body.noisy_layers:
            return super()._scores(obs, noise=noise, generator=generator)
        return self(obs, noise=draw_for_rows(self.body.noisy_layers, len(next(iter(leaves(obs).values()))), generator))


class ActorCriticBody(nn.Module):
    """Scaled input -> logits [B, A] and values [B]."""

    def __init__(self, config: NetworkConfig, encoder: Encoder, actions: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.actor, self.critic = _stream(config, encoder.features, actions), _stream(config, encoder.features, 1)
        actor, critic = self.actor.layers[-1], self.critic.layers[-1]
        name = "orthogonal" if config.initializer == "default" else config.initializer
        initialize(self, name, outputs={actor: 0.01, critic: 1.0})  # A small last layer starts the policy near uniform.

    def forward(self, x: Any, recall: RecurrentState | None = None, *, with_features: bool = False) -> tuple[Any, ...]:
        """Return the logits and the values, and `with_features` the encoder's `Features` as a third."""
        features = self.encoder(x, recall)
        outputs = self.actor(features.flat).float(), self.critic(features.flat).float().squeeze(1)
        return (*outputs, features) if with_features else outputs


class ActorCritic(Policy):
    """A policy and a value function on one encoder. It gives logits, and samples its actions from them."""

    def __init__(self, config: NetworkConfig, spaces: Spaces) -> None:
        super().__init__()
        self.num_actions = spaces.num_actions
        self.scaler = _scaler(config, spaces)
        self.body = ActorCriticBody(config, Encoder(config, spaces, self.scaler.shapes), spaces.num_actions)
        _place(self, spaces.device, self.body.encoder, [self.body.actor, self.body.critic])

    def forward(self, obs: Obs, recall: RecurrentState | None = None) -> Tensor:
        return self.body(self.scaler(obs), recall or self._peek(obs))[0]

    def choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        return sample_actions(scores, generator, self._choices)


def _scaler(config: NetworkConfig, spaces: Spaces) -> Scaler:
    sparse = config.sparse and not (config.impala_channels or config.hadamax_blocks or config.spectral_norm)
    return Scaler(spaces, raw=bool(config.encoder), clips=config.normalize_input is True, sparse=sparse)


def _place(network: Any, device: torch.device, encoder: Encoder, heads: Sequence[Head | None] = ()) -> None:
    """Move a network to its device. For the sparse path, lay out its weights."""
    network.to(device)
    if network.scaler.is_sparse and device.type == "cpu":
        readers: Any = encoder.hidden[:1] or [head.layers[0] for head in heads if head and not encoder.memory]
        lay_out(encoder.convolutions, readers)


def _stream(config: NetworkConfig, features: int, outputs: int, noise_scale: float | None = None) -> Head:
    widths = [features, outputs] if config.shared_hidden else [features, config.hidden_units, outputs]
    return Head(widths, noise_scale, layer_norm=config.layer_norm in (True, "hidden"), activation=config.activation)
