import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict

from envs.atari import AtariEnv
from envs.bridge import from_gymnasium
from envs.cartpole import CartPoleEnv
from envs.check import ContractError, check_env
from envs.observations import image_axes, leaves
from envs.protocol import Step
from envs.wrappers import ClipReward, FrameStack, LifeLossTerminates, ToDevice, Transform
from tests.envs.bridge.simulators import Sampled


@pytest.mark.parametrize(
    ("shape", "stacked", "axes"),
    [
        ((84, 84), False, (0, 1)),
        ((4, 84, 84), False, (1, 2)),
        ((210, 160, 3), False, (0, 1)),
        ((3, 210, 160), False, (1, 2)),
        ((10, 10, 40), False, (0, 1)),
        ((224, 224, 3, 1), False, (0, 1)),
        ((4, 210, 160, 3), False, (1, 2)),
        ((4, 224, 224, 3, 1), True, (1, 2)),
        ((4, 3, 64, 48), True, (2, 3)),
        ((4, 128), False, None),
        ((32, 128), True, None),
        ((), False, None),
    ],
)
def test_height_and_width_are_found(shape, stacked, axes):
    assert image_axes(shape, stacked=stacked) == axes


def test_transforms_equal_numpy_and_leave_other_leaves_alone(device):
    simulator = Sampled(Dict(image=Box(0, 255, (8, 12, 3, 1), np.uint8), state=Box(0, 1, (2,))))
    mean = [[[10]], [[20]], [[30]]]
    options = {"squeeze": True, "permute": [2, 0, 1], "resize": [4, 4], "mean": mean, "std": 2}
    env = Transform(from_gymnasium(simulator, device=device), "image", **options)
    env.reset(seed=0)
    step = [env.step(torch.zeros(1, dtype=torch.int64, device=device)) for _ in range(5)][-1]
    for ours, theirs in zip([step.info["final_obs"], step.obs], simulator.shown[-2:], strict=True):
        small = theirs["image"].reshape(4, 2, 4, 3, 3).mean(axis=(1, 3)).round().transpose(2, 0, 1)
        np.testing.assert_array_equal(ours["image"][0].cpu(), (small - mean) / 2)
        np.testing.assert_array_equal(ours["state"][0].cpu(), theirs["state"])
    space = env.single_observation_space["image"]
    assert (space.shape, space.dtype, space.low.min(), space.high.max()) == ((3, 4, 4), np.float32, -15, 122.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "camer"}, "names no Box.*'camera'"),
        ({"key": "camera", "permute": [0, 1]}, "does not fit obs.camera"),
        ({"key": "rest.2.far", "resize": [2, 2]}, "only an image"),
        ({"key": "camera", "std": 0}, "more than 0"),
    ],
)
def test_a_transform_that_does_not_fit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Transform(from_gymnasium(Sampled), **options)


@pytest.mark.parametrize(("frame_stack", "color_mode"), [(1, "gray"), (1, "rgb"), (3, "gray")])
def test_each_frame_of_a_stack_is_resized_by_itself(frame_stack, color_mode, device):
    settings = {"frame_stack": frame_stack, "color_mode": color_mode, "rescale": False, "max_episode_frames": 20}
    bare, inner = (AtariEnv("pong", 2, device, max_noop_steps=0, exact_resets=True, **settings) for _ in range(2))
    env = Transform(inner, resize=[42, 40])
    bare.reset(seed=0), env.reset(seed=0)
    actions = torch.tensor([2, 3], device=device)
    found, whole = [(env.step(actions), bare.step(actions)) for _ in range(5)][-1]
    assert found.truncated.all() and env.frame_stack == frame_stack
    pairs = [(found.obs, whole.obs), (found.info["final_obs"], whole.info["final_obs"])]
    for ours, theirs in [*pairs, (env.restore(bare.snapshot()), whole.obs)]:
        blocks = theirs.cpu().numpy().reshape(2, frame_stack, 42, 5, 40, 4, *theirs.shape[4:])
        np.testing.assert_array_equal(ours.cpu(), blocks.mean(axis=(3, 5)).round())
        assert ours.cpu().numpy() in env.observation_space
    check_env(env, steps=8)


class Masking(CartPoleEnv):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": torch.tensor([[True, False]])}

    def step(self, actions):
        step = super().step(actions)
        masks = {"action_mask": torch.tensor([[False, True]]), "final_action_mask": torch.tensor([[True, True]])}
        return step._replace(info=step.info | masks | {"life_lost": step.terminated})


def test_every_wrapper_passes_info_on():
    env = ToDevice(ClipReward(LifeLossTerminates(FrameStack(Transform(Masking(1), std=2), 2))), "cpu")
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [[True, False]]
    info = env.step(torch.tensor([0])).info
    assert (info["action_mask"].tolist(), info["final_action_mask"].tolist()) == ([[False, True]], [[True, True]])


def test_the_emulators_own_members_follow_a_wrappers_device():
    inner = AtariEnv("pong", 2, exact_resets=True)
    fed = ToDevice(ClipReward(inner), "meta")
    fed.reset(seed=0)
    assert fed.ram.is_meta and fed.sample_actions().is_meta and fed.restore(fed.snapshot()).is_meta
    assert fed.to("cpu").step(fed.sample_actions()).obs.is_cpu
    assert torch.equal(fed.ram, inner.ram)

    scaled = ClipReward(Transform(inner, std=[[255.0]])).to("meta")
    assert scaled.device == inner.device == torch.device("meta")
    assert scaled.step(scaled.sample_actions()).obs.is_meta
    with pytest.raises(ValueError, match="Use state_dict"):
        FrameStack(CartPoleEnv(), 2).snapshot()


def test_a_learners_device_gets_every_tensor_and_no_graph_holds_the_env():
    env = ToDevice(FrameStack(from_gymnasium(Sampled), 2), "meta")
    env.reset(seed=0)
    for _ in range(5):
        assert all(x.is_meta for x in leaves(tuple(env.step(torch.zeros(1, dtype=torch.int64)))).values())
    assert not ToDevice(CartPoleEnv(), "meta").capturable


@pytest.mark.parametrize(
    "make",
    [
        lambda device: CartPoleEnv(3, device, 9),
        lambda device: AtariEnv("pong", 2, device, max_episode_frames=70),
        lambda device: ClipReward(FrameStack(Transform(CartPoleEnv(3, device, 9), std=2), 3)),
        lambda device: FrameStack(from_gymnasium(Sampled, 2, device), 3),
        lambda device: FrameStack(from_gymnasium("CartPole-v1", 2, device, vectorization="vector"), 2),
        lambda device: ToDevice(CartPoleEnv(3, "cpu", 9), device),
    ],
)
def test_our_envs_keep_the_contract(make, device):
    assert check_env(make(device), steps=30) is None


def changed(function):
    """A fault that alters a step's result."""
    return {"step": lambda self, actions: function(self, CartPoleEnv.step(self, actions))}


def rebinds(self, step):
    self._steps = self._steps.clone()
    return step


def never_resets(self, step):
    """Past a limit, the cart stays there."""
    self._state[:, 0].add_(10 * (step.terminated | step.truncated))
    return step


FAULTS = {
    "reward must be torch.float32 .3. on cpu, not torch.float64": changed(
        lambda _, s: s._replace(reward=s.reward.double())
    ),
    "obs must be .* not a ndarray": changed(lambda _, step: step._replace(obs=step.obs.numpy())),
    r"terminated must be torch.bool .3. on cpu, not torch.bool .3, 1.": changed(
        lambda _, step: step._replace(terminated=step.terminated[:, None])
    ),
    "info.note is a str": changed(lambda _, step: step._replace(info={"note": "hello"})),
    "same keys": changed(lambda _, step: step if step.truncated.any() else step._replace(info={})),
    "step must return": changed(lambda _, step: step[:4]),
    "alters tensors": changed(lambda self, step: step._replace(obs=self._state)),
    "global generator": changed(lambda _, step: step._replace(reward=torch.rand(3))),
    "not finite": changed(lambda _, step: step._replace(reward=step.reward / 0)),
    "for ever": changed(never_resets),
    "reads a value on the host": changed(lambda _, step: step if step.terminated.any() else Step(*step)),
    "size depends on values": changed(lambda _, step: (step.obs[step.terminated], step)[1]),
    "from Python data": changed(lambda _, step: step._replace(reward=torch.tensor([1.0] * 3))),
    "Update state in place": changed(rebinds),
    "one seed": {"reset": lambda self, seed: CartPoleEnv.reset(self)},
    "differs after load_state_dict": {"load_state_dict": lambda self, state: None},
    "must return copies": {"state_dict": lambda self: {**CartPoleEnv.state_dict(self), "state": self._state}},
    "only tensors and plain values": {"state_dict": lambda self: {"dice": np.random.default_rng()}},
    "newest last": {"frame_stack": 4},
}


@pytest.mark.parametrize(("message", "members"), FAULTS.items(), ids=FAULTS)
def test_the_contract_check_names_each_planted_fault(message, members):
    with pytest.raises(ContractError, match=message):
        check_env(type("Faulty", (CartPoleEnv,), members)(3, max_episode_steps=16), steps=60)
