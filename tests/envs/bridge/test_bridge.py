from contextlib import closing
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rl
from envs.bridge import from_gymnasium
from envs.bridge._arrays import read_forwards
from envs.observations import leaves
from envs.wrappers import FrameStack, ToDevice
from rl.training.collector import Collector
from tests.envs.bridge.simulators import Counter, Driving, Resident, Sampled, everything
from tests.helpers import warmed_up

NEXT, SAME = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
TINY = {"replay.min_size": 16, "replay.capacity": 64, "agent.batch_size": 4, "network.hidden_units": 8}


def counters(kind, ending="truncated"):
    if isinstance(kind, AutoresetMode):
        # Gymnasium's own vector envs keep a final observation by reference.
        def make():
            return gymnasium.wrappers.TransformObservation(Counter(ending), np.copy, None)

        return from_gymnasium(SyncVectorEnv([make] * 2, autoreset_mode=kind))
    return from_gymnasium("tests.envs.bridge.simulators:Counter-v0", 2, kwargs={"ending": ending}, vectorization=kind)


def zeros(env):
    return torch.zeros(env.num_envs, dtype=torch.int64, device=env.device)


def stored(env, steps, **options):
    """Return every distinct (obs, reward, discount, next_obs) that a replay gives after `steps`."""
    collector, replay = Collector(env, seed=0), rl.make_replay(env, 200, discount=0.5, **options)
    replay.begin(collector.obs)
    for _ in range(steps):
        replay.add(collector.step(zeros(env)))
    batch = replay.sample(500)
    rows = zip(batch.obs.flatten(1), batch.reward, batch.discount, batch.next_obs.flatten(1), strict=True)
    return {(*obs.tolist(), r.item(), d.item(), *(after.tolist() if d else ())) for obs, r, d, after in rows}, collector


@pytest.mark.parametrize("kind", ["sync", "async", NEXT, SAME])
def test_the_counter_gives_the_same_transitions_and_episodes_however_it_resets(kind):
    with closing(counters(kind)) as env:
        found, collector = stored(env, 12)
    assert found == {(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0.5, 3)}
    returns, lengths, count = collector.statistics.overall.totals.tolist()
    assert returns == lengths == 3 * count == (18 if kind == NEXT else 24)


@pytest.mark.parametrize("kind", ["sync", NEXT, SAME])
def test_stacks_and_n_step_returns_stop_at_an_end(kind):
    assert stored(FrameStack(counters(kind), 2), 14, n_step=2)[0] == {
        (0, 0, 1.5, 0.25, 1, 2),
        (0, 1, 1.5, 0.25, 2, 3),
        (1, 2, 1, 0.5, 2, 3),
    }
    ended = stored(FrameStack(counters(kind, "terminated"), 2), 14, n_step=2)[0]
    assert ended == {(0, 0, 1.5, 0.25, 1, 2), (0, 1, 1.5, 0), (1, 2, 1, 0)}


def test_without_a_final_observation_the_reset_one_is_not_bootstrapped_from():
    class Silent(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], {}

    env = from_gymnasium(Silent(SyncVectorEnv([Counter], autoreset_mode=SAME)))
    assert stored(env, 9)[0] == {(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0)}


@pytest.mark.parametrize("normalize", [False, True])
def test_a_filler_step_is_in_no_a2c_loss(normalize):
    settings = {"agent.warmup_steps": 0, "network.normalize_input": False, "agent.normalize_advantages": normalize}
    gradients = []
    for spoil in (0, 1):
        trainer = rl.make_trainer(counters(NEXT), "a2c", settings)
        agent = trainer.agent
        trainer.collect()
        assert agent.rollout.valid[:, 0].tolist() == [True, True, True, False] * 2
        agent.rollout.reward[3::4] += 100 * spoil
        agent.rollout.obs[3::4] += 5 * spoil
        agent.learn()
        gradients.append([param.grad for param in agent.policy.parameters()])
    torch.testing.assert_close(*gradients)


def test_every_kind_of_leaf_arrives_with_its_values_and_its_own_dtype(device):
    simulator = Sampled()
    env = from_gymnasium(simulator, device=device)
    seen = [env.reset(seed=0)[0]]
    for _ in range(5):
        step = env.step(zeros(env))
        seen += [step.info["final_obs"], step.obs] if step.truncated else [step.obs]
    for ours, theirs in zip(seen, simulator.shown, strict=True):
        assert {name: x[0].tolist() for name, x in leaves(ours).items()} == {
            name: np.asarray(x).tolist() for name, x in leaves(theirs).items()
        }
    dtypes = [torch.uint8, torch.float32, torch.int64, torch.int8, torch.int64, torch.int32, torch.float64]
    assert [(x.dtype, x.device) for x in leaves(seen[0]).values()] == [(dtype, device) for dtype in dtypes]


def test_subprocesses_give_what_this_process_gives():
    results = []
    for vectorization in ("sync", "async"):
        with closing(from_gymnasium(Sampled, 2, vectorization=vectorization)) as env:
            results.append([env.reset(seed=3)[0], *(tuple(env.step(zeros(env))) for _ in range(7))])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_ale_pys_vector_env_is_bridged_in_either_mode(mode):
    def options(mode):
        return {"game": "pong", "max_num_frames_per_episode": 12, "noop_max": 0, "autoreset_mode": mode}

    env = from_gymnasium(AtariVectorEnv, 2, kwargs=options(mode), vectorization="vector")
    twin = AtariVectorEnv(num_envs=2, **options(NEXT))
    env.reset(seed=0), twin.reset(seed=0)
    while not (step := env.step(zeros(env))).truncated.any():
        twin.step(np.zeros(2, np.int64))
    assert step.obs.dtype == torch.uint8
    np.testing.assert_array_equal(step.info["final_obs"], twin.step(np.zeros(2, np.int64))[0])
    assert env.step(zeros(env)).info.get("valid", torch.ones(2)).tolist() == [mode == SAME] * 2


def test_envpool_is_bridged():
    envpool = pytest.importorskip("envpool", reason="needs the extra `bench`")
    options = {"task_id": "CartPole-v1", "max_episode_steps": 3}
    env = from_gymnasium(envpool.make_gymnasium, 2, kwargs=options, vectorization="vector")
    returns, lengths, count = stored(env, 8)[1].statistics.overall.totals.tolist()
    assert (returns, lengths, count) == (12, 12, 4)


def check_driving(env):
    """The image is flipped, and two observations from one buffer differ."""
    first, second = env.reset(seed=0)[0], env.step(zeros(env)).obs
    for number, obs in enumerate([first, second]):
        assert obs["image"].device == obs["state"].device == env.device
        assert obs["image"][:, -1].eq(number + 1).all() and not obs["image"][:, :-1].any()
        assert obs["state"].eq(number).all()


@pytest.mark.parametrize("source", ["id", "made with Gymnasium's checker"])
def test_a_flipped_and_reused_device_array_arrives_without_numpy(source):
    check_driving(from_gymnasium("Driving-v0", 2) if source == "id" else from_gymnasium(gymnasium.make("Driving-v0")))


@pytest.mark.parametrize("agent", ["rainbow", "a2c"])
def test_device_arrays_train_without_numpy(agent):
    settings = TINY if agent == "rainbow" else {"agent.warmup_steps": 16}
    trainer = warmed_up(rl.make_trainer(from_gymnasium(Driving, 2), agent, settings), 3)
    assert trainer.report().scalars["train/grad_norm"] > 0
    assert trainer.policy.scaler.shapes == [(3, 224, 224), (2,)]


def test_an_image_on_the_device_trains_and_only_the_other_leaves_are_uploaded(monkeypatch):
    # A `meta` tensor has no values, so any copy to the host raises. It cannot give actions either.
    monkeypatch.setattr("torch.optim.Adam.step", lambda _: None)
    image = torch.empty(224, 224, 3, 1, dtype=torch.uint8, device="meta")
    monkeypatch.setattr(Driving, "metadata", {"tensor_actions": True})
    env = from_gymnasium(partial(Driving, wrap=lambda _: image), 2, "meta")
    uploads, to = [], torch.Tensor.to

    def spy(tensor, *arguments, **options):
        if (result := to(tensor, *arguments, **options)).is_meta and tensor.is_cpu:
            uploads.append((tensor.dtype, tuple(tensor.shape)))
        return result

    trainer = warmed_up(rl.make_trainer(env, "dqn", TINY), 2)
    assert all(param.grad.is_meta for param in trainer.policy.parameters())
    env.reset()
    monkeypatch.setattr(torch.Tensor, "to", spy)
    env.step(zeros(env))
    assert uploads == [(torch.float32, (2, 2)), (torch.float32, (2,)), (torch.bool, (2,)), (torch.bool, (2,))]


def test_a_device_array_is_read_after_the_envs_work_and_before_its_next(monkeypatch):
    events = []
    monkeypatch.setattr("envs.bridge._arrays.wait_for", lambda _: events.append("wait"))

    class Logged(torch.Tensor):
        def to(self, *arguments, **options):
            events.append("copy")
            return self.as_subclass(torch.Tensor).to(*arguments, **options)

    def render(_):
        events.append("render")
        return torch.empty(224, 224, 3, 1, dtype=torch.uint8, device="meta").as_subclass(Logged)

    from_gymnasium(partial(Driving, wrap=render), 2, "meta").reset()
    assert events == ["render", "wait", "copy", "wait"] * 2


def test_an_array_interface_is_turned_forwards():
    array = np.arange(24, dtype=np.int16).reshape(2, 3, 4)[::-1, :, ::-2]
    interface, backwards = read_forwards(array.__array_interface__)
    forwards = np.asarray(SimpleNamespace(__array_interface__=interface))
    assert min(forwards.strides) > 0
    np.testing.assert_array_equal(np.flip(forwards, backwards), array)


def test_jax_arrays_arrive():
    jax = pytest.importorskip("jax")
    check_driving(from_gymnasium(partial(Driving, wrap=jax.numpy.array), 2))


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_cupy_arrays_from_a_slow_stream_arrive_finished(protocol):
    cupy = pytest.importorskip("cupy")
    stream = cupy.cuda.Stream(non_blocking=True)

    class Slow(Driving):
        def _observe(self):
            with stream:
                busy = cupy.ones(2**26)
                for _ in range(200):
                    busy *= 1.0001
                return super()._observe()

    def interface_only(array):
        return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, owner=array)

    env = from_gymnasium(partial(Slow, cupy, Resident if protocol == "dlpack" else interface_only), 2, "cuda")
    check_driving(env)
    trainer = warmed_up(rl.make_trainer(env, "rainbow", TINY), 6)
    assert trainer.captured and trainer.report().scalars["train/grad_norm"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("moved", [False, True])
def test_a_host_env_gets_this_steps_actions_from_a_busy_gpu(moved):
    simulator = Sampled()
    env = ToDevice(from_gymnasium(simulator), "cuda") if moved else from_gymnasium(simulator, device="cuda")
    env.reset(seed=0)
    for action in (1, 2, 0):
        torch.cuda._sleep(50_000_000)
        assert env.step(zeros(env) + action).reward.is_cuda
    assert simulator.told == [1, 2, 0]


@pytest.mark.parametrize(
    ("space", "count", "last"),
    [
        (spaces.Discrete(3, start=5), 3, 7),
        (spaces.MultiDiscrete([2, 3], start=[0, -1]), 6, [1, 1]),
        (spaces.MultiBinary(3), 8, [1, 1, 1]),
    ],
)
@pytest.mark.parametrize("tensors", [False, True])
def test_actions_reach_the_env_in_its_own_space_and_as_tensors_if_it_asks(space, count, last, tensors, device):
    simulator = Sampled(action_space=space)
    simulator.metadata = {"tensor_actions": tensors}
    env = from_gymnasium(simulator, device=device)
    env.reset()
    env.step(zeros(env) + count - 1)
    (told,) = simulator.told
    assert env.single_action_space.n == count
    assert told.device == device if tensors else space.contains(told)
    assert torch.as_tensor(told).tolist() == last


def test_wrappers_and_a_time_limit_apply():
    wrappers = [
        "gymnasium.wrappers.FlattenObservation",
        {"_target_": "gymnasium.wrappers.ClipReward", "max_reward": 0.25},
    ]
    env = from_gymnasium(
        Sampled, kwargs={"observation_space": spaces.Discrete(4)}, wrappers=wrappers, max_episode_steps=2
    )
    assert env.reset()[0].shape == (1, 4)
    assert [(step.reward.item(), step.truncated.item()) for step in map(env.step, [zeros(env)] * 2)] == [
        (0.25, False),
        (0.25, True),
    ]


def test_an_env_that_never_ends_gets_a_limit(monkeypatch):
    monkeypatch.setattr("envs.bridge.worker.factory.DEFAULT_STEP_LIMIT", 4)
    env = from_gymnasium(partial(Counter, "never"))
    env.reset()
    assert [env.step(zeros(env)).truncated.item() for _ in range(4)] == [False, False, False, True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: Sampled(spaces.Dict(a=everything(), b=spaces.Tuple([spaces.Text(4)]))),
            r"obs\.b\.0 has the space Text",
        ),
        (lambda: Sampled(spaces.Sequence(spaces.Discrete(2))), "obs has the space Sequence"),
        (lambda: Sampled(action_space=spaces.Box(0, 1)), "action space is Box"),
        (lambda: Sampled(action_space=spaces.Box(0, np.inf, (), np.int64)), "Split a wide choice"),
        (lambda: SyncVectorEnv([Counter], autoreset_mode=AutoresetMode.DISABLED), "does not reset by itself"),
        (lambda: 5, "int is not a Gymnasium env"),
    ],
)
def test_what_cannot_be_bridged_is_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        from_gymnasium(make)


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"image": np.zeros((3, 2), np.uint8)}, r"obs.image has shape \(3, 2\), but its space needs \(2, 3\)"),
        ({"image": np.zeros((2, 3))}, "obs.image is float64, but its space is torch.uint8"),
        ({"other": 0}, "lacks the structure.*KeyError"),
        ({"image": "text"}, "obs.image is a str"),
    ],
)
def test_an_observation_unlike_its_space_is_refused(obs, message):
    simulator = Sampled(spaces.Dict(image=spaces.Box(0, 255, (2, 3), np.uint8)))
    simulator._observe = lambda: obs
    with pytest.raises(ValueError, match=message):
        from_gymnasium(simulator).reset()
