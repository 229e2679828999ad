"""Value representations of a Q-network. Each turns [B, A, size] outputs into Q-values and a loss."""

import torch
from torch import Tensor, nn

from rl.maths.losses import categorical_kl, project_distribution, quantile_huber_loss
from rl.maths.shapes import require_same_shape


class ScalarValue(nn.Module):
    """One expected return per action, learned with the Huber loss (Mnih et al., 2015)."""

    size = 1

    def fractions(self, rows: int, device: torch.device, *, random: bool | torch.Generator) -> Tensor | None:
        """Return the [rows, size] input that tells a network which quantiles to give, if it gives quantiles."""
        return None

    def expectation(self, outputs: Tensor) -> Tensor:
        """[..., size] -> [...]."""
        return outputs.squeeze(-1)

    def mix(self, outputs: Tensor, log_policy: Tensor) -> Tensor:
        """[B, A, size], [B, A] -> [B, size], the outputs of acting by the policy."""
        return (outputs * log_policy.exp().unsqueeze(2)).sum(dim=1)

    def loss(
        self, taken: Tensor, *, following: Tensor, reward: Tensor, discount: Tensor, fractions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and the error that sets a priority, each [B].

        taken, following: [B, size], the outputs for the action taken and for the action to bootstrap from.
        reward, discount: [B], as a replay's batch gives them.
        fractions: those of `taken`.
        """
        q, next_q = taken.squeeze(1), following.squeeze(1)
        require_same_shape(taken=q, following=next_q, reward=reward, discount=discount)
        target = reward.addcmul(discount, next_q)
        return nn.functional.huber_loss(q, target, reduction="none"), (q.detach() - target).abs()


class CategoricalValue(ScalarValue):
    """Logits of a distribution over evenly spaced returns: C51 (Bellemare et al., 2017).

    An end of the support that is None is fitted: it starts at `FIRST_END` from 0, and `widen` moves it.
    """

    FIRST_END = 10.0
    atoms: Tensor

    def __init__(self, size: int, low: float | None, high: float | None) -> None:
        super().__init__()
        self.size, self.is_fitted = size, (low is None, high is None)
        self.register_buffer("atoms", torch.linspace(*self.first_ends(low, high), size), persistent=any(self.is_fitted))

    @classmethod
    def first_ends(cls, low: float | None, high: float | None) -> tuple[float, float]:
        return -cls.FIRST_END if low is None else low, cls.FIRST_END if high is None else high

    def count_beyond(self, target: Tensor, *, fitted: bool) -> Tensor:
        """Return how many of [B] targets lie beyond the fitted ends of the support, or else beyond the fixed ones."""
        low, high = self.atoms[0], self.atoms[-1]
        slack = 1e-4 * (high - low)
        below, above = (target < low - slack).sum(), (target > high + slack).sum()
        return below * (self.is_fitted[0] == fitted) + above * (self.is_fitted[1] == fitted)

    def widen(self, condition: Tensor) -> None:
        """Double the fitted ends if `condition`, bool []. The order of the actions' values stays."""
        low, high = self.atoms[0] * self.is_fitted[0], self.atoms[-1] * self.is_fitted[1]
        self.atoms += condition * low.lerp(high, torch.linspace(0, 1, self.size, device=low.device))

    def expectation(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=-1) @ self.atoms

    def mix(self, outputs: Tensor, log_policy: Tensor) -> Tensor:
        return (outputs.log_softmax(dim=2) + log_policy.unsqueeze(2)).logsumexp(dim=1)

    def loss(
        self, taken: Tensor, *, following: Tensor, reward: Tensor, discount: Tensor, fractions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        shifted = reward.unsqueeze(1).addcmul(discount.unsqueeze(1), self.atoms)
        target = project_distribution(following.softmax(dim=1), at=shifted, atoms=self.atoms)
        divergence = categorical_kl(taken, target=target)
        # Rounding can take a divergence of nearly 0 below it.
        return divergence, divergence.detach().clamp(min=0)


class QuantileValue(ScalarValue):
    """The return's quantiles at given fractions: IQN (Dabney et al., 2018)."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def fractions(self, rows: int, device: torch.device, *, random: bool | torch.Generator) -> Tensor:
        if random:
            return torch.rand(rows, self.size, device=device, generator=None if random is True else random)
        return ((torch.arange(self.size, device=device) + 0.5) / self.size).expand(rows, -1)

    def expectation(self, outputs: Tensor) -> Tensor:
        return outputs.mean(dim=-1)

    def loss(
        self, taken: Tensor, *, following: Tensor, reward: Tensor, discount: Tensor, fractions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        assert fractions is not None
        target = reward.unsqueeze(1) + discount.unsqueeze(1) * following
        error = (target.unsqueeze(1) - taken.detach().unsqueeze(2)).abs().mean(dim=(1, 2))
        return quantile_huber_loss(taken, fractions=fractions, target=target), error


class FixedQuantileValue(QuantileValue):
    """The return's quantiles at evenly spaced fractions, each an output of its own: QR-DQN (Dabney et al., 2018)."""

    def fractions(self, rows: int, device: torch.device, *, random: bool | torch.Generator) -> Tensor:
        return super().fractions(rows, device, random=False)
