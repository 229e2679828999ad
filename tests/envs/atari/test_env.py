"""AtariEnv's own behaviour: episodes, randomness, snapshots and its place among Gymnasium's tools."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import ArrayConversion, RecordEpisodeStatistics

from envs.atari import AtariEnv, game_id, make_env
from envs.atari._parity import open_ale
from envs.atari.kernel.layout import Input
from tests.envs.atari import cartridges
from tests.envs.atari.cartridges import image, sync, wait_lines
from tests.helpers import LONG

PLAIN = {"repeat_prob": 0, "max_noop_steps": 0}


def plan(env, steps, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(len(env.action_names), (steps, env.num_envs), generator=generator)


def record(env, actions):
    """Play, and return everything that can be seen, with envs on axis 1."""
    seen = []
    for row in actions:
        *results, info = env.step(row.to(env.device))
        seen.append([*results, info["lives"], info["life_lost"], info["final_obs"], env.ram])
    return [torch.stack(column).cpu() for column in zip(*seen, strict=True)]


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def frames(env):
    return env._engines[0].consoles.field("episode.frames", torch.int32)[:, 0]


def test_results_have_the_promised_shapes_and_belong_to_the_caller(device):
    env = AtariEnv("pong", 3, device)
    first, info = env.reset(seed=0)
    assert first.shape == (3, 4, 84, 84) and first.dtype == torch.uint8 and info["lives"].tolist() == [0, 0, 0]
    assert torch.equal(first, first[:, :1].expand_as(first))
    step = env.step(env.sample_actions())
    tensors = [first, *step[:4], *step.info.values(), env.ram]
    assert [each.dtype for each in step[1:4]] == [torch.float32, torch.bool, torch.bool]
    assert all(each.device == device and len(each) == 3 for each in tensors)
    assert torch.equal(step.obs[:, :3], first[:, 1:])
    assert env.observation_space.contains(step.obs.cpu().numpy())
    copies = [each.clone() for each in tensors]
    record(env, plan(env, 30))
    assert same(tensors, copies)


def test_truncation_gives_the_final_observation_and_a_fresh_stack(device):
    limited, free = (AtariEnv("breakout", 1, device, max_episode_frames=limit, **PLAIN) for limit in (400, None))
    limited.reset(seed=0), free.reset(seed=0)
    for step in range(1, 101):
        actions = torch.tensor([2 + step % 2], device=device)
        cut, whole = limited.step(actions), free.step(actions)
        assert cut.truncated.item() == (step == 100) and not cut.terminated.item()
    assert torch.equal(cut.info["final_obs"], whole.obs)
    assert torch.equal(cut.obs, cut.obs[:, :1].expand_as(cut.obs)) and frames(limited).item() == 0


def test_a_v5_id_adds_no_second_skip_and_actions_index_the_minimal_set():
    env, ale = AtariEnv("ALE/Breakout-v5", **PLAIN), open_ale("breakout")
    assert env.action_names == ["NOOP", "FIRE", "RIGHT", "LEFT"]
    env.reset(seed=0)
    record(env, torch.full((10, 1), 2))
    for _ in range(40):
        ale.act(3)
    assert frames(env).item() == 40
    np.testing.assert_array_equal(env.ram[0], ale.getRAM())


@pytest.mark.parametrize(("frameskip", "expected"), [(1, 0.25), (2, 0.25**2)])
def test_actions_stick_at_the_set_rate_on_each_frame_and_for_each_player(frameskip, expected):
    env = AtariEnv("boxing", 50, mode=1, frameskip=frameskip, color_mode="ram")
    env.reset(seed=0)
    held, stuck = env._engines[0].consoles.field("episode.held"), []
    for _ in range(100):
        before = held.clone()
        # Always ask for something other than what is held.
        env.step(*torch.where(before == Input.FIRE, 2, 1).T)
        stuck.append(held == before)
    stuck = torch.cat(stuck).double()
    error = 4 * (expected / len(stuck)) ** 0.5
    assert stuck.mean(0).tolist() == pytest.approx([expected, expected], abs=error)
    assert stuck.prod(1).mean().item() == pytest.approx(expected**2, abs=error / 2)


def test_lives_and_episode_ends_in_random_play():
    pong, qbert = AtariEnv("pong", 2), AtariEnv("qbert", 2)
    pong.reset(seed=0), qbert.reset(seed=0)
    _, reward, _, _, lives, life_lost, *_ = record(pong, plan(pong, 200))
    assert reward.min() == -1 and not lives.any() and not life_lost.any()
    _, _, terminated, _, lives, life_lost, *_ = record(qbert, plan(qbert, 600))
    end = terminated[:, 0].nonzero()[0].item()
    assert life_lost[: end + 1, 0].sum() == 4 and lives[end - 1 : end + 1, 0].tolist() == [1, 4]


def test_asterix_pays_for_points_that_roll_its_score_over():
    env = AtariEnv("asterix", **PLAIN)
    env.reset(seed=0)
    env.step(torch.tensor([0]))
    ram = env._engines[0].consoles.field("console.ram")
    ram[0, 0x5E:0x61] = torch.tensor([0x99, 0x99, 0x50])
    assert env.step(torch.tensor([0])).reward.item() == 999_950
    rewards = (env.step(actions).reward.item() for actions in plan(env, 500))
    assert next(reward for reward in rewards if reward) == 50
    assert ram[0, 0x5E:0x61].tolist() == [0, 0, 0]


def test_results_depend_on_neither_threads_nor_neighbours():
    settings = {"max_episode_frames": 120, "warmup_steps": 5}
    many, one = AtariEnv("seaquest", 5, num_threads=3, **settings), AtariEnv("seaquest", 1, num_threads=1, **settings)
    actions = plan(many, 80)
    first, _ = many.reset(seed=[5, 6, 77, 8, 9])
    assert torch.equal(one.reset(seed=77)[0], first[2:3])
    together = record(many, actions)
    assert same([each[:, 2:3] for each in together], record(one, actions[:, 2:3]))
    assert together[3].sum() > 10


@pytest.mark.parametrize("exact_resets", [False, True])
def test_one_seed_gives_one_run_and_another_seed_another(exact_resets):
    env = AtariEnv("seaquest", 2, max_episode_frames=100, exact_resets=exact_resets)
    actions = plan(env, 60)
    runs = [[env.reset(seed=seed)[0], *record(env, actions)] for seed in (1, [1, 2], torch.tensor([1, 2]), 3)]
    assert same(runs[0], runs[1]) and same(runs[0], runs[2]) and not same(runs[0], runs[3])


@pytest.mark.parametrize("name", ["assault", "pooyan", "elevator_action", "pitfall2"] if LONG else ["assault"])
def test_every_start_in_the_pool_is_one_of_ales(name):
    noops = 3
    env = AtariEnv(name, max_noop_steps=noops, frameskip=1, repeat_prob=0, color_mode="ram", render_mode="rgb_array")
    env.reset(seed=0)
    pool, consoles = env._engines[0].pool, env._engines[0].consoles
    assert len(pool.states) == 16 * noops
    for reset in range(16):
        # Playing on would leave other RAM behind, so each start is reached afresh.
        ale = open_ale(name)
        for _ in range(reset):
            ale.reset_game()
        for row in range(reset * noops, (reset + 1) * noops):
            ale.act(0)
            consoles.states[0], consoles.screens[0] = pool.states[row], pool.screens[row]
            np.testing.assert_array_equal(env.ram[0], ale.getRAM())
            np.testing.assert_array_equal(consoles.screen()[0], ale.getScreen())
        for _ in range(20):
            env.step(torch.tensor([0])), ale.act(0)
        np.testing.assert_array_equal(env.ram[0], ale.getRAM())


@pytest.mark.parametrize("exact_resets", [False, True])
def test_starts_vary_and_have_one_to_the_most_noops(exact_resets):
    env = AtariEnv("assault", 60, max_noop_steps=4, max_episode_frames=1, exact_resets=exact_resets, color_mode="ram")
    env.reset(seed=0)
    assert set(frames(env).tolist()) == {1, 2, 3, 4} and len(env.ram.unique(dim=0)) == 4
    rams = []
    for _ in range(3):
        assert env.step(env.sample_actions()).truncated.all()
        assert set(frames(env).tolist()) == {1, 2, 3, 4}
        rams.append(env.ram)
    assert len(torch.cat(rams).unique(dim=0)) > 8


@pytest.mark.parametrize("exact_resets", [False, True])
def test_fire_at_reset(exact_resets):
    env, ale = AtariEnv("breakout", fire_reset=True, max_noop_steps=1, exact_resets=exact_resets), open_ale("breakout")
    ale.act(1), ale.act(0)
    for seed in (0, None):
        env.reset(seed=seed)
        assert frames(env).item() == 2
        np.testing.assert_array_equal(env.ram[0], ale.getRAM())
    without_fire = AtariEnv("freeway", fire_reset=True, max_noop_steps=1, exact_resets=exact_resets)
    without_fire.reset(seed=0)
    assert frames(without_fire).item() == 1


def test_warm_up_spreads_a_batch_out():
    env = AtariEnv("pong", 40, warmup_steps=5, **PLAIN)
    obs, _ = env.reset(seed=0)
    assert set(frames(env).tolist()) == {0, 4, 8, 12, 16, 20}
    assert torch.equal(env.step(env.sample_actions()).obs[:, :3], obs[:, 1:])


def test_a_second_player_has_the_other_joystick_or_paddle(tmp_path):
    ports = [0xAD, 0x80, 0x02, 0x85, 0x80, 0xA5, 0x0C, 0x85, 0x81, 0xA5, 0x0D, 0x85, 0x82]  # SWCHA, INPT4, INPT5
    path = cartridges.save(tmp_path, image([*sync(), *ports, *wait_lines(255)]))
    env = AtariEnv(path, 2, **PLAIN)
    env.reset(seed=0)
    up, left_fire = env.action_names.index("UP"), env.action_names.index("LEFTFIRE")
    env.step(torch.tensor([up, left_fire]), torch.tensor([left_fire, up]))
    assert env.ram[:, 0].tolist() == [0b1110_1011, 0b1011_1110]
    assert (env.ram[:, 1:3] >> 7).tolist() == [[1, 0], [0, 1]]

    # Video Olympics' game 3 is Pong for two. RAM $B2 and $B3 hold the left and right bats' heights.
    pong = AtariEnv("pong", 3, mode=2, **PLAIN)
    pong.reset(seed=0)
    for _ in range(20):
        pong.step(torch.tensor([0, 0, 0]), torch.tensor([0, 2, 3]))
    left, right = pong.ram[:, 0x32], pong.ram[:, 0x33]
    assert left[1] < left[0] < left[2] and len(right.unique()) == 1


@pytest.mark.parametrize("name", ["qbert", "tetris", "pitfall2", "klax"])
def test_a_snapshot_continues_identically_in_any_slot(name, device, tmp_path):
    env, other = (AtariEnv(name, count, device, max_episode_frames=300) for count in (3, 4))
    env.reset(seed=0), other.reset(seed=50)
    obs = record(env, plan(env, 21))[0][-1]
    torch.save(env.snapshot([2]), tmp_path / "snapshot.pt")
    ram, screen, untouched = env.ram[2], env.render()[2], other.ram[1]
    actions = plan(env, 100, seed=1)
    expected = record(env, actions)

    restored = other.restore(torch.load(tmp_path / "snapshot.pt", weights_only=True), [0, 3])
    assert torch.equal(restored[3].cpu(), obs[2]) and torch.equal(other.ram[1], untouched)
    assert torch.equal(other.ram[3], ram) and torch.equal(other.render()[3], screen)
    again = record(other, actions[:, [2, 0, 0, 2]])
    for slot in (0, 3):
        assert same([each[:, slot] for each in again], [each[:, 2] for each in expected])


def test_a_stored_snapshot_of_format_1_plays_on_as_ale_does():
    # It was taken after the first 100 of these actions.
    actions = np.random.default_rng(0).integers(18, size=400)
    stored = np.load(Path(__file__).parent / "data/snapshot_v1.npz")
    env, ale = AtariEnv("seaquest", exact_resets=True, **PLAIN), open_ale("seaquest")
    env.restore({name: torch.from_numpy(array) for name, array in stored.items()})
    for step, action in enumerate(actions):
        reward = sum(ale.act(action) for _ in range(4))
        if ale.game_over():
            ale.reset_game()
        if step >= 100:
            assert env.step(torch.tensor([action])).reward.item() == reward
        if step >= 99:
            np.testing.assert_array_equal(env.ram[0], ale.getRAM())
            np.testing.assert_array_equal(env.render()[0], ale.getScreenRGB())


@pytest.mark.gpu
def test_moving_between_devices_in_mid_episode_changes_nothing():
    moved, still = (AtariEnv("seaquest", 5, max_episode_frames=200) for _ in range(2))
    moved.reset(seed=0), still.reset(seed=0)
    for seed, device in enumerate(["cpu", "cuda", "cpu"]):
        assert moved.to(device) is moved and moved.ram.device.type == device
        assert same(record(moved, plan(moved, 40, seed)), record(still, plan(still, 40, seed)))


def test_moving_takes_every_tensor_along():
    env = AtariEnv("pong", 2)
    env.reset(seed=0)
    step = env.to("meta").step(env.sample_actions())
    assert step.obs.is_meta and env.ram.is_meta and env.render().is_meta


@pytest.mark.parametrize(
    "name",
    ["space_invaders", "SpaceInvaders", "Space Invaders", "ALE/SpaceInvaders-v5", "SpaceInvadersNoFrameskip-v4"],
)
def test_names_that_people_type(name):
    assert game_id(name) == "space_invaders"


def test_gymnasiums_registry_and_wrappers():
    env = gymnasium.make_vec("Resident/Breakout-v0", num_envs=2, max_episode_frames=200, **PLAIN)
    assert isinstance(env, AtariEnv)
    env = RecordEpisodeStatistics(ArrayConversion(env, env_xp=torch, target_xp=np))
    obs, _ = env.reset(seed=0)
    assert isinstance(obs, np.ndarray)
    for _ in range(2):
        steps = [env.step(np.array([1, 0])) for _ in range(50)]
        info = steps[-1][4]
        assert info["episode"]["l"].tolist() == [50, 50]
        assert info["episode"]["r"].tolist() == sum(step[1] for step in steps).tolist()


def test_the_training_preset_ends_on_lost_lives_without_resetting_the_game():
    training, evaluation = (make_env("qbert", preset, num_envs=2) for preset in ("training", "evaluation"))
    training.reset(seed=0), evaluation.reset(seed=0)
    lost = best = 0
    for actions in plan(evaluation, 300):
        told, true = training.step(actions), evaluation.step(actions)
        assert torch.equal(told.obs, true.obs) and torch.equal(told.reward, true.reward.sign())
        assert torch.equal(told.terminated, true.terminated | true.info["life_lost"])
        assert torch.equal(told.info["game_over"], true.terminated)
        lost, best = lost + (told.terminated & ~true.terminated).sum(), max(best, true.reward.max())
    assert lost > 0 and best > 1


def test_lasting_state_is_under_128_kb_an_env_in_the_tallest_game():
    snapshot_of = AtariEnv("air_raid", 1, exact_resets=True)
    snapshot_of.reset(seed=0)
    assert sum(each.nbytes for each in snapshot_of.snapshot().values()) < 128_000
