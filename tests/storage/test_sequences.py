"""Sequences, horizons that are given when sampling, and action masks, against a replay that keeps every step whole."""

import itertools
import random

import pytest
import torch
from torch.utils._pytree import tree_map

import rl
from envs.device.trace import Trace
from rl.storage.spaces import Spaces
from tests.helpers import CPU, box
from tests.storage.test_replay import NaiveEnv, numbered_replay

ACTIONS = 9


def mask_of(obs):
    """A mask that tells observations apart: the low bits of the newest frame."""
    return [bool(obs[-1] >> bit & 1) for bit in range(ACTIONS)]


def played(*, stack, n_step, rows, chance, device=CPU, steps=60):
    """Yield a masked replay and its three naive envs after each step, once it can be sampled."""
    numbers, dice = itertools.count(1), random.Random(0)
    envs = [NaiveEnv(numbers, dice, stack, chance) for _ in range(3)]
    spaces = Spaces(box((stack,), torch.int64), ACTIONS, stack, device, masked=True)
    replay = rl.Replay(spaces, capacity=3 * rows, num_envs=3, n_step=n_step, discount=0.5, priority_exponent=1.0)
    replay.begin(torch.tensor([env.obs for env in envs], device=device))
    for count in range(1, steps):
        taken = [(env.obs, env.step()) for env in envs]
        masked = [step._replace(mask=mask_of(obs), next_mask=mask_of(step.final_obs)) for obs, step in taken]
        fields = zip(*masked, strict=True)
        replay.add(rl.Transition(*(None if x[0] is None else torch.tensor(x, device=device) for x in fields)))
        if count >= n_step:
            yield replay, envs


def naive_sequences(envs, *, rows, n_step, length):
    """Return the steps that follow each observation that can be sampled, up to the end of its episode."""
    found = {}
    for env in envs:
        sampled = {transition[0] for transition in env.expected(rows, n_step)}
        for start, (_, obs, _) in enumerate(env.steps):
            if obs in sampled:
                steps = [step for _, _, step in env.steps[start : start + length]]
                ends = [t for t, step in enumerate(steps) if step.terminal or step.reset]
                found[obs] = steps[: ends[0] + 1] if ends else steps
    return found


@pytest.mark.parametrize(("stack", "n_step", "rows", "length"), [(4, 3, 12, 5), (1, 1, 4, 6), (2, 2, 9, 1)])
@pytest.mark.parametrize("chance", [0.0, 0.15])
def test_sequences_are_the_steps_that_were_played(device, stack, n_step, rows, length, chance):
    for replay, envs in played(stack=stack, n_step=n_step, rows=rows, chance=chance, device=device):
        expected = naive_sequences(envs, rows=rows, n_step=n_step, length=length)
        batch = replay.sample_sequences(2 * len(expected), length)
        columns = (batch.obs, batch.mask, batch.action, batch.reward, batch.terminal, batch.valid)
        assert {tuple(obs) for obs in batch.obs[0].tolist()} == set(expected)
        for obs, mask, action, reward, terminal, valid in zip(
            *(x.transpose(0, 1).tolist() for x in columns), strict=True
        ):
            steps = expected[tuple(obs[0])]
            padding = [0] * (length - len(steps))
            assert valid == [True] * len(steps) + padding
            assert action[: len(steps)] == [step.action for step in steps]
            assert reward == [step.reward for step in steps] + padding
            assert terminal == [step.terminal for step in steps] + padding
            seen = [obs[0], *(list(step.final_obs) for step in steps if not step.terminal)]
            assert (obs[: len(seen)], mask[: len(seen)]) == (seen, [mask_of(each) for each in seen])


@pytest.mark.parametrize("as_tensors", [False, True])
def test_a_horizon_and_a_discount_can_be_given_for_each_batch(device, as_tensors):
    choices = itertools.cycle([(1, 0.25), (4, 1.0), (2, 0.75), (3, 0.0), (4, 0.25)])
    for replay, envs in played(stack=2, n_step=4, rows=12, chance=0.1, device=device):
        n_step, gamma = next(choices)
        options = {"n_step": n_step, "discount": gamma}
        if as_tensors:  # As a schedule gives them: floats, which the replay rounds.
            options = {"n_step": torch.tensor(n_step + 0.4, device=device), "discount": torch.tensor(gamma).to(device)}
        expected = naive_sequences(envs, rows=12, n_step=4, length=n_step)
        batch = replay.sample(2 * len(expected), **options)
        assert {tuple(obs) for obs in batch.obs.tolist()} == set(expected)
        for obs, _, reward, discount, following, _, _, mask, next_mask in zip(
            *(x.tolist() for x in batch), strict=True
        ):
            steps = expected[tuple(obs)]
            assert reward == sum(gamma**t * step.reward for t, step in enumerate(steps))
            assert (discount, mask) == (0 if steps[-1].terminal else gamma ** len(steps), mask_of(obs))
            if not steps[-1].terminal:
                assert (tuple(following), next_mask) == (steps[-1].final_obs, mask_of(steps[-1].final_obs))


@pytest.mark.parametrize("n_step", [0, 4, 2.5, torch.tensor(4), torch.tensor(0.4)])
def test_a_horizon_that_the_replay_cannot_give_is_refused(n_step):
    with pytest.raises((ValueError, RuntimeError), match="n_step must be from 1 to 3"):
        numbered_replay(5, n_step=3).sample(4, n_step=n_step)


def test_annealing_and_sequences_can_be_captured():
    replay, n_step, discount, traces = numbered_replay(9, n_step=3), torch.tensor(3.0), torch.tensor(0.9), []
    for _ in range(2):
        with Trace() as trace:
            replay.sequences_at(replay.sample(4, n_step=n_step.sub_(1), discount=discount.mul_(0.5)).slot, 2)
        traces.append(trace)
    assert traces[0].calls == traces[1].calls and not traces[0].transfers


def test_a_sequence_has_the_priority_of_its_first_step_and_can_start_at_a_batch():
    replay = numbered_replay(2)
    replay.update_priorities(torch.tensor([0, 1]), torch.tensor([1.0, 4.0]))
    drawn = replay.sample_sequences(300, 2, importance_exponent=0.5)
    assert drawn.slot.bincount().tolist() == [100, 200]
    torch.testing.assert_close(drawn.weight, torch.tensor([1, 0.5**0.5])[drawn.slot])
    batch = replay.sample(8)
    assert torch.equal(replay.sequences_at(batch.slot, 1).obs, torch.stack([batch.obs, batch.next_obs]))


def test_masks_survive_what_is_done_to_a_named_tuple():
    replay, _ = next(played(stack=1, n_step=1, rows=8, chance=0))
    batch = replay.sample(6)
    assert torch.equal(tree_map(lambda x: x[:2], batch).next_mask, batch.next_mask[:2])
    assert rl.Batch(**batch._asdict()).mask is batch._replace(reward=-batch.reward).mask is batch.mask
    step = rl.Transition(*torch.arange(len(rl.Transition._fields)))
    assert rl.Transition(**step._asdict()).mask == 7 and tree_map(torch.neg, step).next_state == -10


def test_a_batch_without_masks_holds_only_tensors():
    batch = tree_map(lambda x: x[:2], numbered_replay(3).sample(6))
    *_, slot = batch
    assert isinstance(batch, rl.Batch) and slot is batch.slot and len(slot) == 2
    assert batch.mask is rl.Batch(**batch._asdict()).mask is batch._replace(slot=slot).next_mask is None
    assert batch._replace(mask=slot).mask is slot
