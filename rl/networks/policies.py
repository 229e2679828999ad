"""The networks that agents train. Each has a `scaler`, which learns nothing, and a `body`."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from envs.observations import Obs, leaves
from rl.config.sections import A2CConfig, AgentConfig, NetworkConfig, PQNConfig, QConfig
from rl.networks.encoders import Encoder, OwnTrunk
from rl.networks.layers import Head, Noise, QuantileEmbedding
from rl.networks.scaling import Scaler
from rl.networks.values import CategoricalValue, QuantileValue, ScalarValue
from rl.storage.spaces import Spaces


class Policy(nn.Module, ABC):
    """A network that maps a batch of raw observations to [B, A] scores: Q-values or logits."""

    def __init__(self, config: NetworkConfig, spaces: Spaces) -> None:
        super().__init__()
        self.num_actions = spaces.num_actions
        self.scaler = Scaler(spaces, raw=bool(config.encoder))

    @torch.no_grad()
    def act(self, obs: Obs, *, epsilon: float = 0.0, generator: torch.Generator | None = None) -> Tensor:
        """Return the [B] actions of evaluation, each replaced by a random one with probability `epsilon`."""
        actions = self._choose(self(obs), generator)
        return mix_in_random(actions, epsilon, self.num_actions, generator) if epsilon else actions

    @abstractmethod
    def _choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor: ...


class QBody(nn.Module):
    """Scaled input -> [B, A, size] outputs, through one stream or the two of Wang et al. (2016)."""

    def __init__(self, config: NetworkConfig, agent: QConfig | None, encoder: Encoder, actions: int, size: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.embedding = QuantileEmbedding(encoder.features) if agent and agent.iqn else None
        self._size = 1 if self.embedding else size  # Of one pass through a stream.
        widths = _stream_widths(config, encoder.features)
        noise_scale = agent.noise_scale if agent and agent.noisy else None
        self.action_stream = Head([*widths, actions * self._size], noise_scale)
        self.state_stream = Head([*widths, self._size], noise_scale) if agent and agent.dueling else None

    def forward(self, x: Any, noise: Noise = Noise.OFF, fractions: Tensor | None = None) -> Tensor:
        features = self.encoder(x)
        if self.embedding is not None:
            features = self.embedding(features, fractions)
        outputs = self.action_stream(features, noise).float().unflatten(-1, (-1, self._size))
        if self.state_stream is not None:
            outputs = self.state_stream(features, noise).unsqueeze(-2) + outputs - outputs.mean(dim=-2, keepdim=True)
        return outputs if self.embedding is None else outputs.squeeze(3).permute(1, 2, 0)


class QNetwork(Policy):
    """Gives Q-values without noise, and acts greedily on them."""

    def __init__(self, config: NetworkConfig, agent: QConfig | None, spaces: Spaces) -> None:
        """Without `agent`, it has none of Rainbow's parts."""
        super().__init__(config, spaces)
        self.value = ScalarValue()
        if agent and agent.iqn:
            self.value = QuantileValue(agent.quantiles)
        elif agent and agent.distributional:
            self.value = CategoricalValue(agent.atoms, agent.value_min, agent.value_max)
        encoder = Encoder(config, spaces, self.scaler.shapes)
        self.body = QBody(config, agent, encoder, spaces.num_actions, self.value.size)

    def forward(self, obs: Obs) -> Tensor:
        leaf = next(iter(leaves(obs).values()))
        fractions = self.value.fractions(len(leaf), leaf.device, random=False)
        return self.value.expectation(self.body(self.scaler(obs), Noise.OFF, fractions))

    def _choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        return scores.argmax(dim=1)


class ActorCriticBody(nn.Module):
    """Scaled input -> logits [B, A] and values [B]."""

    def __init__(self, config: NetworkConfig, encoder: Encoder, actions: int) -> None:
        super().__init__()
        self.encoder, features = encoder, encoder.features
        self.actor = Head([*_stream_widths(config, features), actions])
        self.critic = Head([*_stream_widths(config, features), 1])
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
        super().__init__(config, spaces)
        self.body = ActorCriticBody(config, Encoder(config, spaces, self.scaler.shapes), spaces.num_actions)

    def forward(self, obs: Obs) -> Tensor:
        return self.body(self.scaler(obs))[0]

    def _choose(self, scores: Tensor, generator: torch.Generator | None) -> Tensor:
        return sample_actions(scores, generator)


def build_policy(config: NetworkConfig, agent: AgentConfig, spaces: Spaces) -> Policy:
    """Return an untrained network of the kind that `agent` trains."""
    if isinstance(agent, A2CConfig):
        return ActorCritic(config, spaces).to(spaces.device)
    return QNetwork(config, None if isinstance(agent, PQNConfig) else agent, spaces).to(spaces.device)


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
