"""Where a GPU takes another way than the CPU, it reaches the same result."""

import copy

import pytest
import torch
from gymnasium.spaces import Discrete
from torch import nn

import rl
from envs.observations import map_obs
from rl.networks.scaling import Scaler
from rl.storage.spaces import Spaces
from tests.helpers import box, make_trainer, small, warmed_up

pytestmark = pytest.mark.smoke
CUDA = torch.device("cuda:0")


@pytest.mark.parametrize(("due", "tau", "expected"), [(False, 1, 2), (True, 1, 10), (False, 0.25, 2), (True, 0.25, 4)])
def test_a_target_moves_from_its_old_weights_to_the_new(device, due, tau, expected):
    online, target = (nn.Linear(3, 2).to(device) for _ in range(2))
    for module, value in ((online, 10), (target, 2)):
        for weight in module.parameters():
            nn.init.constant_(weight, value)
    rl.copy_if(torch.tensor(due, device=device), online, to=target, tau=tau)
    assert {value for weight in target.parameters() for value in weight.flatten().tolist()} == {expected}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "stack"), [((4, 12, 20), 4), ((12, 20, 3), None), ((2, 12, 20, 3), 2), ((1, 12, 20), 1), ((128,), None)]
)
def test_frames_are_scaled_alike_whether_the_scale_is_new_measured_or_loaded(shape, stack):
    spaces = Spaces(box(shape, torch.uint8), Discrete(2).n, stack)
    on_cpu, on_gpu, loaded = (Scaler(spaces, raw=False).to(device) for device in ("cpu", CUDA, CUDA))
    first, second = torch.randint(256, (2, 5, *shape), dtype=torch.uint8, generator=torch.Generator())
    torch.testing.assert_close(on_gpu(second.cuda()), on_cpu(second), check_device=False)
    on_cpu.calibrate(first, lambda x: x)
    on_gpu.calibrate(first.cuda(), lambda x: x)
    loaded.load_state_dict(on_cpu.state_dict())
    for scaler in (on_gpu, loaded):
        (scaled,) = scaler(second.cuda())
        torch.testing.assert_close([scaled], on_cpu(second), check_device=False)
        assert scaled.ndim == 2 or scaled.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "arguments",
    ["rainbow", "btr agent.iqn=false", "btr agent.iqn=false agent.munchausen_online=true agent.double=true"],
)
def test_an_update_on_the_branches_of_a_graph_equals_the_cpus(arguments):
    """Without noise and on one batch, nothing in it is random. SGD-like steps do not magnify rounding."""
    settings = ["agent.noisy=false", "learner.deterministic=true", "optimizer.epsilon=1", "optimizer.learning_rate=0.1"]
    trainers = [
        warmed_up(make_trainer(small(*arguments.split(), *settings, env="atari"), device=device))
        for device in ("cpu", CUDA)
    ]
    trainers[1].agent.load_state_dict(copy.deepcopy(trainers[0].agent.state_dict()))
    batch, before = trainers[0].agent.replay.sample(8), trainers[0].weights()
    for trainer in trainers:
        own = rl.Batch(*map_obs(lambda x, trainer=trainer: x.to(trainer.device), tuple(batch)))
        trainer.agent.replay.had_importance_exponent = True  # The stand-in below would hide that it is passed.
        trainer.agent.replay.sample = lambda *_, own=own, **__: own
        warmed_up(trainer, 6)
    assert trainers[1].captured
    torch.testing.assert_close(*(trainer.weights() for trainer in trainers), rtol=1e-3, atol=1e-5)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(before, trainers[0].weights(), rtol=1e-3, atol=1e-5)


@pytest.mark.gpu
def test_a_policy_that_is_exported_from_a_gpu_runs_on_a_cpu(tmp_path):
    trainer = warmed_up(make_trainer(small("rainbow", "env.exact_resets=true", env="atari"), device=CUDA), 1)
    rl.export_policy(trainer.policy, trainer.env, tmp_path / "policy.pt2")
    program, obs = torch.export.load(tmp_path / "policy.pt2"), trainer.collector.obs
    assert all(tensor.is_cpu for tensor in program.state_dict.values())
    scores = program.module()(obs.cpu())[1]
    torch.testing.assert_close(scores, trainer.policy(obs).cpu(), rtol=1e-2, atol=1e-3)  # Torch's default is TF32.
