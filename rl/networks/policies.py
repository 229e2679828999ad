"""The networks that agents train. Ours have a `scaler`, which learns nothing, and a `body`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from envs.observations import Obs, leaves
from rl.config.sections import NetworkConfig
from rl.networks.encoders import Encoder, OwnTrunk
from rl.networks.layers import Head, QuantileEmbedding
from rl.networks.noise import BatchNoise, Layer, Noise, NoisyLinear, RowNoise, draw_for_batches, draw_for_rows
from rl.networks.scaling import Scaler
from rl.networks.values import QuantileValue, ScalarValue
from rl.storage.spaces import Spaces

# Up to so many actions, one small matrix product takes the place of the dueling streams' several operators.
_FEW_ACTIONS = 32


class Policy(nn.Module):
    """A network whose `forward` maps a batch of raw observations to [B, A] scores, such as Q-values or logits."""

    @torch.no_grad()
    def act(self, obs: Obs, *, epsilon: float = 0.0, generator: torch.Generator | None = None) -> Tensor:
        """Return the [B] actions of evaluation, each replaced by a random one with probability `epsilon`."""
        scores = self(obs)
        actions = self.choose(scores, generator)
        return mix_in_random(actions, epsilon, scores.shape[1], generator) if epsilon else actions

    def choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        """[B, A] -> [B] actions. Any chance must come from `generator`."""
        return scores.argmax(dim=1)


class Torso(nn.Module):
    """Raw observations -> [B, `features`], by the `network` settings. It is for heads of one's own."""

    def __init__(self, config: NetworkConfig, spaces: Spaces) -> None:
        super().__init__()
        self.scaler = Scaler(spaces, raw=bool(config.encoder))
        self.encoder = Encoder(config, spaces, self.scaler.shapes)
        self.features = self.encoder.features
        self.to(spaces.device)

    def forward(self, obs: Obs) -> Tensor:
        return self.encoder(self.scaler(obs))


class QBody(nn.Module):
    """Scaled input -> [B, A, size] outputs, through one stream or the two of Wang et al. (2016)."""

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
        self.embedding = QuantileEmbedding(encoder.features) if isinstance(value, QuantileValue) else None
        self._size = 1 if self.embedding else value.size  # Of one pass through a stream.
        widths, normed = _stream_widths(config, encoder.features), config.layer_norm is True
        self.action_stream = Head([*widths, actions * self._size], noise_scale, layer_norm=normed)
        self.state_stream = Head([*widths, self._size], noise_scale, layer_norm=normed) if dueling else None
        self.noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]
        centring = torch.eye(actions) - 1 / actions if dueling and actions <= _FEW_ACTIONS else None
        self.register_buffer("centring", centring, persistent=False)

    def forward(
        self, x: Any, noise: Noise | BatchNoise | RowNoise = Noise.OFF, fractions: Tensor | None = None
    ) -> Tensor:
        """noise: how to draw it, or what was drawn for `noisy_layers`."""
        features = self.encoder(x)
        noisy = self._with_noise(noise, len(features))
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
        return value.baddbmm(self.centring.expand(len(value), -1, -1), advantages).float()


class QNetwork(Policy):
    """Gives Q-values without noise, and acts greedily on them."""

    def __init__(
        self,
        config: NetworkConfig,
        spaces: Spaces,
        value: ScalarValue | None = None,
        *,
        dueling: bool = False,
        noise_scale: float | None = None,
    ) -> None:
        """By default it has none of Rainbow's parts."""
        super().__init__()
        self.num_actions = spaces.num_actions
        self.scaler = Scaler(spaces, raw=bool(config.encoder))
        self.value = value or ScalarValue()
        encoder = Encoder(config, spaces, self.scaler.shapes)
        self.body = QBody(config, encoder, spaces.num_actions, self.value, dueling=dueling, noise_scale=noise_scale)
        self.to(spaces.device)

    def forward(self, obs: Obs) -> Tensor:
        leaf = next(iter(leaves(obs).values()))
        fractions = self.value.fractions(len(leaf), leaf.device, random=False)
        return self.value.expectation(self.body(self.scaler(obs), Noise.OFF, fractions))


class ActorCriticBody(nn.Module):
    """Scaled input -> logits [B, A] and values [B]."""

    def __init__(self, config: NetworkConfig, encoder: Encoder, actions: int) -> None:
        super().__init__()
        self.encoder, features = encoder, encoder.features
        self.actor = Head([*_stream_widths(config, features), actions], layer_norm=config.layer_norm is True)
        self.critic = Head([*_stream_widths(config, features), 1], layer_norm=config.layer_norm is True)
        # The initialisation of OpenAI Baselines. The small last layer starts the policy near uniform.
        gains = {self.actor.layers[-1]: 0.01, self.critic.layers[-1]: 1.0}
        users = set(encoder.trunk.modules()) if isinstance(encoder.trunk, OwnTrunk) else set()
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None and layer not in users:
                weight = nn.init.orthogonal_(torch.empty(layer.weight.shape), gains.get(layer, 2**0.5))
                layer.weight.detach().copy_(weight)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Any) -> tuple[Tensor, Tensor]:
        features = self.encoder(x)
        return self.actor(features).float(), self.critic(features).float().squeeze(1)


class ActorCritic(Policy):
    """Gives logits, and samples its actions from them."""

    def __init__(self, config: NetworkConfig, spaces: Spaces) -> None:
        super().__init__()
        self.num_actions = spaces.num_actions
        self.scaler = Scaler(spaces, raw=bool(config.encoder))
        self.body = ActorCriticBody(config, Encoder(config, spaces, self.scaler.shapes), spaces.num_actions)
        self.to(spaces.device)

    def forward(self, obs: Obs) -> Tensor:
        return self.body(self.scaler(obs))[0]

    def choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        return sample_actions(scores, generator)


def sample_actions(logits: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Draw [B] actions from softmax(logits) by the Gumbel trick; `Categorical` would check its input on the host."""
    return (logits - torch.empty_like(logits).exponential_(generator=generator).log()).argmax(dim=1)


def mix_in_random(
    actions: Tensor, epsilon: Tensor | float, num_actions: int, generator: torch.Generator | None = None
) -> Tensor:
    """Replace each of [B] actions by a uniformly random one with probability `epsilon`."""
    explores = torch.rand(actions.shape, device=actions.device, generator=generator) < epsilon
    return torch.randint(num_actions, actions.shape, device=actions.device, generator=generator).where(
        explores, actions
    )


def _stream_widths(config: NetworkConfig, features: int) -> list[int]:
    return [features] if config.shared_hidden else [features, config.hidden_units]
