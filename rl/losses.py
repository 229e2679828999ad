"""Losses and their targets, free of networks and state. Nothing here is averaged over the batch."""

import torch
from torch import Tensor


def project_distribution(probs: Tensor, *, at: Tensor, atoms: Tensor) -> Tensor:
    """Return the [B, Z] projection of Bellemare et al. (2017): each mass is shared between its two nearest atoms.

    probs: [B, Z], masses that lie at the values `at`, [B, Z].
    atoms: [Z], evenly spaced and ascending.
    """
    # A dense product rather than a scatter, whose order of addition varies on CUDA.
    last = len(atoms) - 1
    position = ((at - atoms[0]) * (last / (atoms[-1] - atoms[0]))).clamp(0, last)
    distance = (position.unsqueeze(2) - torch.arange(last + 1, device=at.device, dtype=at.dtype)).abs_()
    share = distance.neg_().add_(1).clamp_(min=0)
    return share.mul_(probs.unsqueeze(2)).sum(dim=1)


def categorical_kl(logits: Tensor, *, target: Tensor) -> Tensor:
    """Return the [B] divergence KL(target || softmax(logits)). logits, target: [B, Z]."""
    return (torch.xlogy(target, target) - target * logits.log_softmax(dim=1)).sum(dim=1)


def actor_critic_losses(
    logits: Tensor, value: Tensor, *, action: Tensor, advantage: Tensor, returns: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the policy loss, the value loss and the entropy of Mnih et al. (2016), each [B].

    logits: [B, A]. value, action, advantage, returns: [B].
    """
    if not value.shape == advantage.shape == returns.shape == action.shape:
        raise ValueError(f"value {value.shape}, advantage {advantage.shape} and returns {returns.shape} must be [B]")
    log_probs = logits.log_softmax(dim=1)
    policy_loss = -advantage.detach() * log_probs.gather(1, action.unsqueeze(1)).squeeze(1)
    entropy = -(log_probs.exp() * log_probs).sum(dim=1)
    return policy_loss, (value - returns.detach()).square(), entropy
