"""Gradient steps and target copies, with everything that changes kept on the device."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rl.config.sections import OptimizerConfig
from rl.device.distributed import Ranks


class RMSprop(torch.optim.Optimizer):
    """RMSprop with epsilon inside the square root, the form for which DQN and A2C were tuned. Torch adds it outside."""

    def __init__(self, params: Iterable[Tensor], *, lr: Tensor, decay: float, eps: float, centered: bool) -> None:
        super().__init__(params, {"lr": lr, "decay": decay, "eps": eps, "centered": centered})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            grads = [param.grad for param in params]
            squares = self._averages("square_average", params)
            torch._foreach_mul_(squares, group["decay"])
            torch._foreach_addcmul_(squares, grads, grads, 1 - group["decay"])
            divisors = torch._foreach_add(squares, group["eps"])
            if group["centered"]:
                means = self._averages("average", params)
                torch._foreach_lerp_(means, grads, 1 - group["decay"])
                torch._foreach_addcmul_(divisors, means, means, -1)
                # Rounding can make the variance of a steady gradient negative.
                torch._foreach_clamp_min_(divisors, group["eps"])
            torch._foreach_sqrt_(divisors)
            torch._foreach_div_(divisors, group["lr"])
            torch._foreach_addcdiv_(params, grads, divisors, -1)

    def _averages(self, name: str, params: list[Tensor]) -> list[Tensor]:
        for param in params:
            if name not in self.state[param]:
                self.state[param][name] = torch.zeros_like(param)
        return [self.state[param][name] for param in params]


class Updater:
    """Backpropagates a loss, averages the gradient over the ranks, clips it and steps at the scheduled rate."""

    def __init__(
        self, parameters: list[nn.Parameter], config: OptimizerConfig, rate_factor: Callable[[], Tensor], ranks: Ranks
    ) -> None:
        self._params, self._config, self._ranks = parameters, config, ranks
        self._rate_factor = None if config.rate_factor.start == config.rate_factor.end == 1 else rate_factor
        device = self._params[0].device
        self.count = torch.zeros((), dtype=torch.int64, device=device)
        self.rate = torch.full((), config.learning_rate, device=device)
        self._optimizer: torch.optim.Optimizer
        adams: dict[str, Callable[..., torch.optim.Optimizer]] = {
            "adam": partial(torch.optim.Adam, fused=True),
            "adamw": partial(torch.optim.AdamW, fused=True, weight_decay=config.weight_decay),
            "radam": torch.optim.RAdam,
        }
        if config.name in adams:
            self._optimizer = adams[config.name](
                self._params,
                lr=config.learning_rate,
                betas=(0.9, config.square_decay),
                eps=config.epsilon,
                capturable=device.type != "cpu",
            )
        else:
            centered = config.name == "centered_rmsprop"
            self._optimizer = RMSprop(
                self._params, lr=self.rate, decay=config.square_decay, eps=config.epsilon, centered=centered
            )
        self._attach_rate()

    def update(self, loss: Tensor) -> Tensor:
        """Descend `loss`. Returns the gradient's norm before clipping."""
        if self._rate_factor:
            torch.mul(self._rate_factor(), self._config.learning_rate, out=self.rate)
        self._optimizer.zero_grad()
        loss.backward()
        grads = [param.grad for param in self._params if param.grad is not None]
        self._ranks.average(grads)
        norm = nn.utils.get_total_norm(grads)
        if self._config.max_grad_norm is not None:
            torch._foreach_div_(grads, (norm / self._config.max_grad_norm).clamp_(min=1))
        self._optimizer.step()
        self.count += 1
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "moments": self._optimizer.state_dict()["state"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a state from any device. The moments move to new tensors, so do this before graph capture."""
        self.count.copy_(state["count"])
        # The groups stay ours: they hold this run's settings and this device's flags.
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict({"state": state["moments"], "param_groups": groups})
        match_layouts(self._optimizer)
        self._attach_rate()

    def _attach_rate(self) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = self.rate


def match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """Lay loaded moments out as their weights are. A fused optimizer pairs them by their place in memory."""
    for param, state in optimizer.state.items():
        for name, moment in state.items():
            if isinstance(moment, Tensor) and moment.shape == param.shape and moment.stride() != param.stride():
                state[name] = torch.empty_like(param, dtype=moment.dtype).copy_(moment)


@torch.no_grad()
def copy_if(condition: Tensor, source: nn.Module, *, to: nn.Module, tau: float = 1.0) -> None:
    """Copy parameters and buffers if the bool scalar `condition` holds, without the host learning whether it does.

    tau: parameters move only this share of the way, for a soft update. Buffers are copied whole.
    """
    parameters = list(zip(to.parameters(), source.parameters(), strict=True))
    whole = list(zip(to.buffers(), source.buffers(), strict=True))
    if tau == 1:
        whole = parameters + whole
    elif parameters:
        _blend(*zip(*parameters, strict=True), weight=tau * condition)
    if floats := [pair for pair in whole if pair[0].dtype == torch.float32]:
        _blend(*zip(*floats, strict=True), weight=condition.float())
    for old, new in whole:
        if old.dtype != torch.float32:
            torch.where(condition, new, old, out=old)


def _blend(olds: tuple[Tensor, ...], news: tuple[Tensor, ...], *, weight: Tensor) -> None:
    """Both ways are exact at weights of 0 and 1."""
    if weight.is_cpu:
        torch._foreach_lerp_(olds, news, [weight] * len(olds))
    else:
        # On a GPU, `lerp` with a broadcast weight would take a kernel for each tensor.
        torch._foreach_mul_(olds, 1 - weight)
        torch._foreach_add_(olds, torch._foreach_mul(news, weight))
