"""Make sure that every parameter with a gradient is trained, and that all ranks train it alike."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rl.agents.base import Agent
from rl.agents.built_in import BuiltInAgent
from rl.agents.updater import Updater
from rl.errors import UserError


def adopt_parameters(agent: BuiltInAgent) -> None:
    """Give the agent's updater the parameters that a subclass added, unless they have an optimizer."""
    trained = _parameters_in([*agent.named_parts(Optimizer).values(), *_of_updaters(agent)])
    if trained.isdisjoint(agent.policy.parameters()):
        title = type(agent).__qualname__
        raise UserError(f"{title} replaces self.policy after its updater is made. Set it in build_networks().")
    for parameter in _named_parameters(agent):
        if parameter.requires_grad and parameter not in trained:
            agent.updater.add(parameter)


def run_with_optimizers(work: Callable[[], None], agent: Agent, *, checks: bool) -> None:
    """Run `work`, averaging over the ranks the gradients of any torch optimizer that steps, wherever it is kept.

    checks: then refuse a parameter that got gradients and is in no optimizer.
    """
    optimizers: set[Optimizer] = set()

    def before_step(optimizer: Optimizer, *_: Any) -> None:
        optimizers.add(optimizer)
        if optimizer not in _of_updaters(agent):  # An updater averages by itself, before it clips.
            parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
            agent.context.ranks.average([parameter.grad for parameter in parameters if parameter.grad is not None])

    with register_optimizer_step_pre_hook(before_step):
        work()
    if checks:
        optimizers.update(getattr(part, "optimizer", part) for part in agent.named_parts(Optimizer | Updater).values())
        _require_trained(agent, _parameters_in(optimizers))


def _require_trained(agent: Agent, trained: set[Tensor]) -> None:
    title, names = type(agent).__qualname__, _named_parameters(agent)
    for parameter in [*names, *(each for updater in agent.context.updaters for each in updater.reached)]:
        if parameter.grad is not None and parameter not in trained:
            name = names.get(parameter, f"parameter of shape {list(parameter.shape)}, which is in a helper object,")
            raise UserError(
                f"{title}'s {name} gets gradients but is in no optimizer, so it would never learn. Pass its module to "
                "context.make_updater or to an updater's add(), or freeze it with requires_grad_(False)."
            )


def _named_parameters(agent: Agent) -> dict[Tensor, str]:
    names: dict[Tensor, str] = {parameter: name for name, parameter in agent.named_parts(nn.Parameter).items()}
    for prefix, module in agent.named_parts(nn.Module).items():
        names |= {parameter: name for name, parameter in module.named_parameters(prefix)}
    return names


def _of_updaters(agent: Agent) -> list[Optimizer]:
    return [updater.optimizer for updater in agent.context.updaters]


def _parameters_in(optimizers: Iterable[Optimizer]) -> set[Tensor]:
    return {parameter for each in optimizers for group in each.param_groups for parameter in group["params"]}
