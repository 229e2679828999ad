import numpy as np
import pytest
import torch

from rl.storage.sum_tree import SumTree


def quantiles(*values, device):
    return torch.tensor(values, dtype=torch.float64, device=device)


@pytest.mark.parametrize("size", [1, 256, 257, 70_000])
def test_it_finds_the_leaves_that_a_cumulative_sum_finds(device, size):
    random = np.random.default_rng(size)
    tree, masses = SumTree(size, device), np.zeros(size, dtype=np.int64)
    for _ in range(20):
        index = random.choice(size, min(size, 300), replace=False)
        masses[index] = random.integers(1, 1000, len(index)) * (np.arange(len(index)) % 3 != 1)
        tree.set(torch.tensor(index, device=device), torch.tensor(masses[index], device=device))
        draws = random.random(100)
        expected = np.searchsorted(masses.cumsum(), (draws * masses.sum()).astype(np.int64), side="right")
        assert tree.find(quantiles(*draws, device=device)).tolist() == expected.tolist()


def test_a_million_updates_leave_the_total_exact_and_the_ends_on_real_leaves(device):
    torch.manual_seed(0)
    tree = SumTree(100_000, device)
    for _ in range(100):
        index = torch.randint(50_000, (10_000,), device=device)
        tree.set(index, torch.randint(2**34, (10_000,), device=device) * (index % 7 > 0))
    assert tree._sums.sum() == tree.leaves.sum()
    with_mass = tree.leaves.nonzero().flatten()
    assert tree.find(quantiles(0.0, 1.0, device=device)).tolist() == with_mass[[0, -1]].tolist()


def test_an_index_given_twice_counts_once(device):
    tree = SumTree(1000, device)
    tree.set(torch.tensor([700], device=device), torch.tensor([50], device=device))
    tree.set(torch.tensor([700, 700, 3], device=device), torch.tensor([9, 5, 1], device=device))
    assert (tree.leaves[700], tree._sums.sum()) == (9, 10)
