"""What a Q-network's outputs mean. Each kind turns [B, A, size] outputs into Q-values and a loss."""

import torch
from torch import Tensor, nn

from rl.losses import categorical_kl, project_distribution


class ScalarValue(nn.Module):
    """One expected return per action, learned with the Huber loss (Mnih et al., 2015)."""

    size = 1

    def expectation(self, outputs: Tensor) -> Tensor:
        """[..., size] -> [...]."""
        return outputs.squeeze(-1)

    def loss(self, taken: Tensor, *, following: Tensor, reward: Tensor, discount: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the error that sets a priority, each [B].

        taken, following: [B, size], the outputs for the action taken and for the action to bootstrap from.
        reward, discount: [B], as a replay's batch gives them.
        """
        q, target = taken.squeeze(1), reward + discount * following.squeeze(1)
        return nn.functional.huber_loss(q, target, reduction="none"), (q.detach() - target).abs()


class CategoricalValue(nn.Module):
    """Logits of a distribution over fixed returns: C51 (Bellemare et al., 2017). The methods are `ScalarValue`'s."""

    atoms: Tensor

    def __init__(self, size: int, low: float, high: float) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("atoms", torch.linspace(low, high, size), persistent=False)

    def expectation(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(dim=-1) * self.atoms).sum(dim=-1)

    def loss(self, taken: Tensor, *, following: Tensor, reward: Tensor, discount: Tensor) -> tuple[Tensor, Tensor]:
        shifted = reward.unsqueeze(1) + discount.unsqueeze(1) * self.atoms
        target = project_distribution(following.softmax(dim=1), at=shifted, atoms=self.atoms)
        divergence = categorical_kl(taken, target=target)
        # Rounding can take a divergence of nearly 0 below it.
        return divergence, divergence.detach().clamp(min=0)
