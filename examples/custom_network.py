"""An encoder of your own, for the observations of `custom_env.py`.

    python train.py env=gym env.factory=examples.custom_env.Crossing total_steps=2e4 \\
        network.encoder._target_=examples.custom_network.Gated network.encoder.width=32
"""

import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn


class Gated(nn.Module):
    """The state scales the image's features. `observation_space` is passed to any encoder that names it."""

    def __init__(self, observation_space: Dict, width: int = 64) -> None:
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.LazyLinear(width)
        )
        self.state = nn.Linear(observation_space["state"].shape[0], width)

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        """The tensors are raw and on this module's device: uint8 [B, H, W, 3] and float32 [B, 2]."""
        return self.image(obs["image"].permute(0, 3, 1, 2) / 255) * torch.tanh(self.state(obs["state"]))
