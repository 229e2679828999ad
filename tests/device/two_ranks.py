"""Run as two ranks, which must agree with each other, and with one process that is given both their batches."""

import copy
import sys

import torch

from envs.observations import map_obs
from rl.config.loading import build_config, load_config
from rl.device.distributed import Ranks
from rl.networks.initializers import reset_weights
from rl.runs.wiring import make_env, set_up_device
from rl.storage.replay import Batch
from rl.training.trainer import Trainer
from tests.agents import researcher
from tests.agents.own_agents import OwnOptimizer
from tests.helpers import LONG, same_weights, small, warmed_up

# Ten pass a target copy, and the end of an episode in every env.
_ITERATIONS = 30 if LONG else 10


def shared_tensors(agent):
    weights = [
        tensor for module in agent.named_parts(torch.nn.Module).values() for tensor in module.state_dict().values()
    ]
    return [*weights, *agent.named_parts(torch.Tensor).values()]


def check_own_optimizer(ranks, device):
    config = build_config({"agent": OwnOptimizer, "env": "cartpole", "learner.cuda_graph": False})
    trainer = Trainer(config, make_env(config, device, num_envs=2), ranks)
    before = trainer.weights()
    for tensor in shared_tensors(warmed_up(trainer, 5).agent):
        assert torch.equal(*ranks.concatenate(tensor[None]))
    assert not same_weights(before, trainer.weights())


def check_researchers(ranks, device):
    """A late head, a helper's own optimizer, and host work that draws from each rank's own stream."""

    class Shaking(researcher.Resetting):
        def run_on_host(self, step):
            super().run_on_host(step)
            self.model.weight.detach().add_(torch.rand_like(self.model.weight))

    short = {Shaking: {"replay.min_size": 32, "agent.batch_size": 8}, researcher.Curious: {"agent.warmup_steps": 16}}
    for kind, settings in short.items():
        config = build_config({"agent": kind, "env": "cartpole", "learner.cuda_graph": False} | settings)
        trainer = warmed_up(Trainer(config, make_env(config, device, num_envs=2), ranks), 2)
        agent = trainer.agent
        assert kind is not Shaking or agent.last_reset == 40
        modules = [agent.model] if kind is Shaking else [agent.bonus_head, agent.novelty.predictor]
        for module in (agent.policy, *modules):
            for parameter in module.parameters():
                assert torch.equal(*ranks.concatenate(parameter.detach()[None])) and parameter.grad is not None


def check_images(ranks, device):
    arguments = small("drq+hadamax", "env.exact_resets=true", "network.spectral_norm=true", env="atari")
    config = load_config([*arguments, "learner.cuda_graph=false"])
    trainer = warmed_up(Trainer(config, make_env(config, device, num_envs=2), ranks), 2)
    # Each rank draws other weights, and so gets other estimates of their norms, which are buffers.
    trainer.agent.host_steps = [trainer.steps]
    trainer.agent.run_on_host = lambda _: reset_weights(trainer.policy, keep=0.5)
    trainer.iterate()
    for tensor in shared_tensors(trainer.agent):
        assert torch.equal(*ranks.concatenate(tensor[None]))
    assert all(param.grad.any() for param in trainer.policy.body.encoder.trunk.parameters())


def check_bbf(ranks, device):
    config = load_config([*small("bbf", "env.exact_resets=true", env="atari"), "learner.cuda_graph=false"])
    trainer = warmed_up(Trainer(config, make_env(config, device, num_envs=2), ranks))
    while not trainer.agent.last_reset:
        trainer.iterate()
    assert all(torch.equal(*ranks.concatenate(tensor[None])) for tensor in shared_tensors(trainer.agent))
    assert all(param.grad.any() for param in trainer.agent.predictor.parameters())


def check_fitted_ranges(ranks, device):
    config = load_config([*small("rainbow+fitted", env="masked"), "learner.cuda_graph=false"])
    trainer = warmed_up(Trainer(config, make_env(config, device, num_envs=2), ranks), 1)
    policy = trainer.policy
    policy.value.atoms /= 100
    policy.scaler.leaves[0].gain *= 100
    gain = policy.scaler.leaves[0].gain.clone()
    while trainer.steps <= 64 * 4:
        trainer.iterate()
    assert policy.value.atoms[-1] > 0.15 and policy.scaler.leaves[0].gain.lt(gain).all()
    for tensor in policy.state_dict().values():
        assert torch.equal(*ranks.concatenate(tensor[None]))


def check_r2d2(ranks, device):
    config = load_config([*small("r2d2"), "learner.cuda_graph=false"])
    agent = warmed_up(Trainer(config, make_env(config, device, num_envs=2), ranks), 5).agent
    assert all(torch.equal(*ranks.concatenate(tensor[None])) for tensor in shared_tensors(agent))
    assert len(ranks.concatenate(agent.epsilon()).unique()) == 4 and len(agent.sample().slot) == 1


def check_rnd(ranks, device):
    """Its statistics are those of one process that has both ranks' steps."""
    config = load_config([*small("rnd", "agent.predictor_share=1", "agent.batches=1"), "learner.cuda_graph=false"])
    ours = warmed_up(Trainer(config, make_env(config, device, num_envs=2), ranks), 2)
    agent, other = ours.agent, Trainer(config, make_env(config, device, num_envs=4)).agent
    other.load_state_dict(copy.deepcopy(agent.state_dict()) | {"bonus_sums": ranks.concatenate(agent.bonus_sums)})
    ours.collect()
    both = map_obs(lambda x: ranks.concatenate(x.movedim(1, 0)).movedim(0, 1), agent.rollout.tensors())
    map_obs(torch.Tensor.copy_, other.rollout.tensors(), both)
    other.whitener.add(both["obs"].flatten(0, 1), other.context.ranks)
    agent.learn()
    other.learn()
    for name, module in agent.named_parts(torch.nn.Module).items():
        assert all(torch.equal(*ranks.concatenate(tensor[None])) for tensor in module.state_dict().values())
        torch.testing.assert_close(module.state_dict(), getattr(other, name).state_dict(), rtol=1e-4, atol=1e-5)


def check(ranks, device, arguments):
    config = load_config([*arguments, "learner.cuda_graph=false"])
    ours = Trainer(config, make_env(config, device, num_envs=2), ranks)
    draws = ranks.concatenate(torch.rand(1, 3, device=device))
    whole = Trainer(config, make_env(config, device, num_envs=4))
    agent, other = warmed_up(ours, _ITERATIONS).agent, whole.agent
    assert ours.steps == ours.collector.steps == warmed_up(whole, _ITERATIONS).steps
    assert agent.updater.count == other.updater.count

    def differs(tensor):
        return not torch.equal(*ranks.concatenate(tensor[None]))

    assert not any(differs(tensor) for tensor in shared_tensors(agent))
    assert differs(ours.collector.obs) and not torch.equal(*draws)
    counted = ranks.concatenate(ours.collector.statistics.overall.totals[None]).sum(dim=0)
    report = ours.report()
    assert ("train/dormant_units" in report.scalars) == ranks.leads
    if ours.replays and ranks.leads and not config.replay.prioritized:
        assert abs(report.scalars["train/sample_age"] / whole.report().scalars["train/sample_age"] - 1) < 0.1
    assert report.episodes == counted[-1] and report.scalars["episode/return"] == counted[0] / counted[-1]

    other.load_state_dict(copy.deepcopy(agent.state_dict()))
    ours.collect()
    whole.collector.steps.copy_(ours.collector.steps)
    if ours.replays:
        own = agent.replay.sample(4, importance_exponent=0.5)
        both = Batch(*map_obs(ranks.concatenate, tuple(own)))
        agent.replay.sample, other.replay.sample = lambda *_, **__: own, lambda *_, **__: both
    else:
        both = map_obs(lambda x: ranks.concatenate(x.movedim(1, 0)).movedim(0, 1), agent.rollout.tensors())
        map_obs(torch.Tensor.copy_, other.rollout.tensors(), both)
    before = ours.weights()
    agent.learn()
    other.learn()
    torch.testing.assert_close(*([param.grad for param in each.policy.parameters()] for each in (agent, other)))
    torch.testing.assert_close(ours.weights(), whole.weights())
    assert any(not torch.equal(before[name], tensor) for name, tensor in ours.weights().items())


if __name__ == "__main__":
    ranks = Ranks.from_environment()
    device = set_up_device(load_config([f"device={sys.argv[1]}", "threads=1"]), ranks)
    with ranks.joined(device, timeout_seconds=60):
        for arguments in (["dqn"], ["rainbow", "agent.noisy=false"], ["a2c", "agent.normalize_advantages=true"]):
            check(ranks, device, small(*arguments))
        check(ranks, device, small("mellow"))
        check(ranks, device, small("qrdqn+hadamax", env="masked"))
        for agent in ("ppo+lstm", "pqn+lstm"):
            check(ranks, device, small(agent, "agent.batches=1", "agent.epochs=1", env="masked"))
        check_r2d2(ranks, device)
        check_images(ranks, device)
        check_bbf(ranks, device)
        check_fitted_ranges(ranks, device)
        check_own_optimizer(ranks, device)
        check_researchers(ranks, device)
        check_rnd(ranks, device)
    print("checked", flush=True)
