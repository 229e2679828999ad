"""The snippets of docs/migrating.md run, and the two sides of a diff give observations of one kind."""

import re
from pathlib import Path

import pytest

from tests.helpers import long

PAGE = (Path(__file__).parents[3] / "docs/migrating.md").read_text()
OPTIONAL = ("envpool", "stable_baselines3", "torchrl")


def snippets(language):
    return [
        pytest.param(code, id=section.partition("\n")[0])
        for section in PAGE.split("\n## ")
        for code in re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    ]


def side(diff, sign):
    return "\n".join(line[1:] for line in diff.splitlines() if line[:1] in (" ", sign))


def run(code):
    """Return the shape and dtype of the snippet's last observation."""
    for library in OPTIONAL:
        if library in code:
            pytest.importorskip(library)
    names = {}
    exec(code, names)
    obs = names.get("obs", names.get("next_obs"))
    return tuple(obs.shape), str(obs.dtype)


def test_every_snippet_is_found():
    assert len(snippets("diff")) + len(snippets("python")) == PAGE.count("```") // 2 > 0


@pytest.mark.parametrize("code", snippets("python"))
def test_a_snippet_gives_a_batch_of_tensors(code):
    assert run(code) == ((8, 4, 84, 84), "torch.uint8")


@pytest.mark.parametrize("diff", snippets("diff"))
def test_the_new_lines_give_stacks_in_numpy(diff):
    shape, dtype = run(side(diff, "+"))
    assert (shape[-3:], dtype) == ((4, 84, 84), "uint8")


@long
@pytest.mark.parametrize("diff", snippets("diff"))
def test_the_old_lines_give_what_the_new_ones_do(diff):
    assert run(side(diff, "-")) == run(side(diff, "+"))
