import itertools
import random

import pytest
import torch

from rl.device import memory
from rl.errors import UserError
from rl.storage.replay import Replay
from rl.storage.spaces import Spaces
from rl.storage.transition import Transition
from rl.training.collector import Collector
from tests.helpers import CPU, ScriptedEnv, box


def make_replay(obs_shape=(1,), dtype=torch.float32, frame_stack=None, device=CPU, **options):
    defaults = {"capacity": 64, "num_envs": 1, "n_step": 1, "discount": 0.5, "priority_exponent": 0.5}
    return Replay(Spaces(box(obs_shape, dtype), 2, frame_stack, device), **defaults | options)


def plain_step(obs):
    """A step to `obs` that pays nothing and ends nothing."""
    zeros = torch.zeros(len(obs), device=obs.device)
    return Transition(zeros.long(), zeros, zeros.bool(), zeros.bool(), obs, obs, ~zeros.bool())


def numbered_replay(steps, *, num_envs=1, **options):
    """Return a replay of `steps` vector steps, in which the observation at index i is i."""
    replay = make_replay(num_envs=num_envs, **options)
    numbers = torch.arange((steps + 1.0) * num_envs).view(-1, num_envs, 1)
    replay.begin(numbers[0])
    for obs in numbers[1:]:
        replay.add(plain_step(obs))
    return replay


def replay_of(env, steps, **options):
    collector = Collector(env, seed=0)
    replay = make_replay(**options)
    replay.begin(collector.obs)
    for _ in range(steps):
        replay.add(collector.step(torch.zeros(1, dtype=torch.int64)))
    return replay


def everything_in(replay):
    """Return each (obs, reward, discount, next obs) of a uniform replay. Stratified draws miss nothing."""
    batch = replay.sample(256, importance_exponent=1.0)
    columns = (batch.obs.flatten(), batch.reward, batch.discount, batch.next_obs.flatten())
    return set(zip(*(column.tolist() for column in columns), strict=True))


class NaiveEnv:
    """One env of distinct numbered frames and random endings, which keeps every step with its whole stacks."""

    def __init__(self, numbers, dice, stack, chance):
        self.numbers, self.dice, self.chance, self.steps = numbers, dice, chance, []
        self.obs = (next(numbers),) * stack
        self.rows = [self.obs[-1]]  # The frames that a replay has to store, in order.

    def step(self):
        terminated, truncated, life_lost = (self.dice.random() < self.chance for _ in range(3))
        terminal, reset = terminated or life_lost, terminated or truncated
        final = (*self.obs[1:], next(self.numbers))
        following = (next(self.numbers),) * len(final) if reset else final
        step = Transition(self.dice.randrange(9), float(self.dice.randrange(9)), terminal, reset, following, final)
        self.steps.append((len(self.rows) - 1, self.obs, step))
        self.rows += [final[-1], following[-1]] if reset and not terminal else [following[-1]]
        self.obs = following
        return step

    def expected(self, rows, n_step):
        """Yield the transitions whose future is known and whose past is not overwritten."""
        cursor = len(self.rows) - 1
        for start, (row, obs, first) in enumerate(self.steps):
            if cursor - rows + len(obs) <= row <= cursor - n_step:
                total, discount = 0.0, 1.0
                for _, _, step in self.steps[start : start + n_step]:
                    total, discount = total + discount * step.reward, 0.0 if step.terminal else discount * 0.5
                    if step.terminal or step.reset:
                        break
                yield obs, first.action, total, discount, step.final_obs if discount else None


@pytest.mark.parametrize(("stack", "n_step", "rows"), [(4, 3, 9), (4, 3, 20), (1, 1, 4), (2, 5, 12), (4, 1, 7)])
@pytest.mark.parametrize("chance", [0.0, 0.15, 0.6])
def test_after_every_write_it_samples_exactly_what_a_naive_replay_holds(device, stack, n_step, rows, chance):
    numbers, dice = itertools.count(1), random.Random(0)
    envs = [NaiveEnv(numbers, dice, stack, chance) for _ in range(3)]
    replay = make_replay(
        (stack,), torch.int64, capacity=3 * rows, num_envs=3, frame_stack=stack, n_step=n_step, device=device
    )
    replay.begin(torch.tensor([env.obs for env in envs], device=device))
    for count in range(1, 100):
        fields = zip(*(env.step() for env in envs), strict=True)
        replay.add(Transition(*(torch.tensor(field, device=device) for field in fields if field[0] is not None)))
        if count >= n_step:
            batch = replay.sample(128, importance_exponent=1.0)
            found = {
                (tuple(obs), action, reward, discount, tuple(following) if discount else None)
                for obs, action, reward, discount, following in zip(*(x.tolist() for x in batch[:5]), strict=True)
            }
            assert found == {transition for env in envs for transition in env.expected(rows, n_step)}


def test_a_truncated_step_leads_to_the_final_observation():
    assert everything_in(replay_of(ScriptedEnv([[1, 1, 1]]), 5)) == {(0, 1, 0.5, 1), (1, 1, 0.5, 2), (2, 1, 0.5, 3)}


def test_without_a_final_observation_the_reset_one_is_never_bootstrapped_from():
    replay = replay_of(ScriptedEnv([[1, 1, 1]], gives_final_obs=False), 5)
    assert {(obs, discount) for obs, _, discount, _ in everything_in(replay)} == {(0, 0.5), (1, 0.5), (2, 0)}


@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1), ("both", 1)])
def test_only_termination_stops_the_bootstrap(ending, target):
    [(_, reward, discount, _)] = everything_in(replay_of(ScriptedEnv([[1]], ending=ending), 4, discount=0.9))
    assert reward + discount * 10 == pytest.approx(target)


def test_priorities_set_the_chances_and_the_importance_weights():
    replay = numbered_replay(2)
    replay.update_priorities(torch.tensor([0, 1]), torch.tensor([1.0, 4.0]))
    batch = replay.sample(300, importance_exponent=1.0)
    assert batch.slot.bincount().tolist() == [100, 200]
    assert set(zip(batch.slot.tolist(), batch.weight.tolist(), strict=True)) == {(0, 1.0), (1, 0.5)}
    assert replay.sample(300, importance_exponent=torch.tensor(0.5)).weight.min() == pytest.approx(0.5**0.5)


def test_a_sample_that_is_not_random_is_spread_evenly_and_draws_nothing():
    replay, before = numbered_replay(9), torch.get_rng_state()
    assert replay.sample(3, random=False).slot.tolist() == [1, 4, 7] and torch.equal(torch.get_rng_state(), before)


def test_a_new_transition_gets_the_highest_priority_seen():
    replay = numbered_replay(2)
    replay.update_priorities(torch.tensor([0, 1]), torch.tensor([1.0, 9.0]))
    replay.update_priorities(torch.tensor([1]), torch.tensor([1.0]))
    replay.add(plain_step(torch.ones(1, 1)))
    assert replay.sample(500, importance_exponent=1.0).slot.bincount().tolist() == [100, 100, 300]


def test_small_priorities_behind_large_ones_get_their_share():
    replay = numbered_replay(10, num_envs=10_000, capacity=120_000, priority_exponent=1.0)
    replay.update_priorities(torch.arange(100_000), torch.tensor([1.0, 0.001]).repeat_interleave(50_000))
    small = (replay.sample(20_000, importance_exponent=1.0).slot >= 50_000).sum()
    assert small in (19, 20)  # 20,000 * 50 / 50,050


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -1.0])
def test_a_bad_priority_is_reported_and_never_enters_the_tree(bad):
    replay = numbered_replay(2)
    replay.raise_if_faulted()
    replay.update_priorities(torch.tensor([0, 1]), torch.tensor([bad, 4.0]))
    assert replay.sample(300, importance_exponent=1.0).slot.bincount().tolist() == [100, 200]
    with pytest.raises(FloatingPointError, match="priority"):
        replay.raise_if_faulted()


def test_rows_that_wait_for_their_future_take_no_draws_however_high_their_priority():
    replay = numbered_replay(3, n_step=3)
    replay.update_priorities(torch.tensor([0]), torch.tensor([1e30]))
    replay.update_priorities(torch.tensor([0]), torch.tensor([0.0]))
    # Rows 1 and 2 will enter with the huge priority. Row 0 has next to none, and is all there is to draw.
    assert replay.sample(32, importance_exponent=1.0).slot.tolist() == [0] * 32


@pytest.mark.parametrize("field", Transition._fields)
def test_a_field_from_another_device_is_refused_by_name(field):
    replay, step = numbered_replay(1), plain_step(torch.ones(1, 1))
    elsewhere = torch.zeros(1, device="meta")
    with pytest.raises(ValueError, match=f"{field} is on meta, but the storage is on cpu"):
        replay.add(step._replace(**{field: elsewhere}))
    assert everything_in(replay) == {(0, 0, 0.5, 1)}


def test_an_env_may_overwrite_the_array_that_it_returned():
    replay, obs = make_replay(), torch.ones(1, 1)
    replay.begin(obs)
    replay.add(plain_step(obs.add_(1)))
    obs.add_(1)
    assert everything_in(replay) == {(1, 0, 0.5, 2)}


ATARI = {"obs_shape": (4, 84, 84), "dtype": torch.uint8, "frame_stack": 4, "capacity": 1_000_000}


def test_a_million_atari_transitions_take_seven_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "free_host_memory", lambda: 7 * 10**9)
    with pytest.raises(UserError, match=r"replay.capacity=1000000 needs 7.08 GB, but cpu has 7.00 GB free"):
        make_replay(**ATARI)


@pytest.mark.parametrize("slot", [304_349, 999_999])
def test_frames_beyond_32_bit_offsets_read_back_intact(device, monkeypatch, slot):
    if device.type == "cuda" and memory.free_memory(device) < 7.2e9:
        pytest.skip("needs 7.2 GB on the GPU")
    # Untouched pages cost nothing, so the CPU needs no memory for the frames that the test leaves alone.
    zeros = torch.zeros
    monkeypatch.setattr(
        torch, "zeros", lambda *size, **options: (torch.empty if len(size) == 3 else zeros)(*size, **options)
    )
    monkeypatch.setattr(memory, "free_host_memory", lambda: 2**40)
    replay = make_replay(**ATARI, device=device)
    replay.load_state_dict(replay.state_dict() | {"cursor": torch.tensor([slot - 1])})
    frames = torch.randint(256, (2, 1, 1, 84, 84), dtype=torch.uint8, device=device)
    first, second = frames[[0, 0, 0, 0], 0, 0][None], frames[[0, 0, 0, 1], 0, 0][None]
    replay.begin(first)
    replay.add(plain_step(second))
    batch = replay.sample(1, importance_exponent=1.0)
    assert batch.slot.item() == slot
    assert torch.equal(batch.obs, first)
    assert torch.equal(batch.next_obs, second)
    assert replay.filled_rows()["frame"].untyped_storage().nbytes() == 7_056_000_000
