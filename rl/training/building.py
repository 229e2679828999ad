"""Make the agent that a config names."""

import dataclasses

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from rl.agents.base import Agent
from rl.agents.context import Context
from rl.config.sections import Config
from rl.device.distributed import ALONE, Ranks
from rl.errors import UserError
from rl.networks.acting import Policy
from rl.storage.rollout import Rollout
from rl.storage.spaces import Spaces
from rl.training.collector import Collector


def make_context(
    config: Config, spaces: Spaces, *, num_envs: int, steps: Tensor, truncation_gap: int = 1, ranks: Ranks = ALONE
) -> Context:
    return Context(
        spaces=spaces,
        num_envs=num_envs,
        truncation_gap=truncation_gap,
        steps=steps,
        total_steps=config.total_steps,
        ranks=ranks,
        network=config.network,
        optimizer=config.optimizer,
        replay=config.replay,
        learner=config.learner,
        storage_device=spaces.device,
        # On a GPU one thread queues both branches, in a fixed order, so they can share a generator.
        generator=torch.Generator() if config.learner.overlap and spaces.device.type == "cpu" else None,
    )


def context_of(config: Config, collector: Collector, ranks: Ranks) -> Context:
    shape = {"num_envs": collector.env.num_envs, "truncation_gap": collector.env.truncation_gap}
    context = make_context(config, collector.spaces, steps=collector.steps, ranks=ranks, **shape)
    mask = collector.masks.present if collector.masks else None
    return dataclasses.replace(context, action_mask=mask, recall=collector.recall)


def build_agent(config: Config, context: Context) -> Agent:
    agent: Agent = config.agent.agent_class(context, **config.agent.arguments)
    title = type(agent).__qualname__
    if not isinstance(getattr(agent, "policy", None), Policy):
        raise UserError(f"{title} must set self.policy to an rl.Policy, such as rl.QNetwork or a subclass of your own.")
    agent.policy._was_masked = context.spaces.masked
    for name in ("vector_steps", "updates_per_iteration"):
        if type(count := getattr(agent, name)) is not int or count < 1:
            raise UserError(f"{title}.{name} is {count!r}. Make it an int, 1 or more.")
    for name, rollout in agent.named_parts(Rollout).items():
        if agent.vector_steps % rollout.steps_per_batch:
            raise UserError(f"{title}.{name} fills in {rollout.steps_per_batch} steps. Set self.vector_steps to that.")

    for module in agent.named_parts(nn.Module).values():
        module.to(context.device)
    for name, tensor in agent.named_parts(Tensor).items():
        if tensor.device not in (context.device, context.storage_device):
            raise UserError(f"{title}.{name} is on {tensor.device}. Make it with device=context.device.")
    for optimizer in agent.named_parts(Optimizer).values():
        _average_gradients_first(optimizer, context.ranks)
    return agent


def build_policy(config: Config, spaces: Spaces) -> Policy:
    """Return an untrained policy of the agent's kind. The agent's storage takes no memory."""
    steps = torch.zeros((), dtype=torch.int64, device=spaces.device)
    context = make_context(config, spaces, num_envs=config.env.num_envs, steps=steps)
    plain = dataclasses.replace(config.learner, compile=False, overlap=False)
    return build_agent(config, dataclasses.replace(context, learner=plain, storage_device=torch.device("meta"))).policy


def share_state(agent: Agent, ranks: Ranks) -> None:
    """Give every rank the tensors of rank 0's agent. Generators and storage stay each rank's own."""
    if ranks.size > 1:
        state, own = agent.state_dict(), agent.named_parts(torch.Generator | Rollout)
        shared = tree_leaves([value for name, value in state.items() if name not in own])
        ranks.broadcast_tensors(leaf for leaf in shared if isinstance(leaf, Tensor))
        agent.load_state_dict(state)  # A helper's `state_dict` may have returned copies.


def _average_gradients_first(optimizer: Optimizer, ranks: Ranks) -> None:
    """An `Updater` does this itself."""

    def average(*_: object) -> None:
        parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
        ranks.average([parameter.grad for parameter in parameters if parameter.grad is not None])

    if ranks.size > 1:
        optimizer.register_step_pre_hook(average)
