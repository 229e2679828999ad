"""Exports a policy to ONNX or `torch.export`."""

import copy
import importlib.util
from pathlib import Path

import torch
from gymnasium.vector import VectorEnv
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from envs.observations import Obs, leaves, zeros
from rl.errors import UserError
from rl.maths.masks import mask_scores
from rl.networks.acting import Policy
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState

# An exported program keeps the device that it was traced on, and every machine has this one.
_CPU = torch.device("cpu")


def export_policy(policy: Policy, env: VectorEnv, path: Path | str) -> None:
    """Write `policy`, which plays `env`, to a new `.onnx` file, or a `.pt2` one for `torch.export.load`.

    It takes a batch of any size: `obs`, then `mask` if it learned with masks, then `state` if it is recurrent, which is
    zeros at an episode's start. It gives `action`, which has the greatest score, then `scores`, then `next_state`.
    """
    path, spaces = Path(path).expanduser(), Spaces.of(env)
    if path.suffix not in (".onnx", ".pt2") or path.exists() or not path.parent.is_dir():
        raise UserError(f"{path} must name a new .onnx or .pt2 file, in a directory that exists.")
    if path.suffix == ".onnx" and not importlib.util.find_spec("onnxscript"):
        raise UserError('Writing ONNX needs the onnx extra: pip install "resident-rl[onnx]".')
    # The example has two rows, since a batch size of 1 would be taken for a constant.
    obs, others = zeros(spaces.obs, 2, device=_CPU), {}
    if policy._spaces and policy._spaces.masked:
        others["mask"] = torch.ones(2, spaces.num_actions, dtype=torch.bool)
    if policy._state_size:
        others["state"] = torch.zeros(2, policy._state_size)
    example, batch = (obs, *others.values()), torch.export.Dim("batch")
    sizes = {"inputs": tree_map(lambda _: {0: batch}, example)}
    module = _Greedy(copy.deepcopy(policy)).to(_CPU).eval()
    for weight in (*module.parameters(), *module.buffers()):
        weight.data = weight.data.contiguous()  # A .pt2 file expects no other layout.
    program = torch.export.export(module, example, dynamic_shapes=sizes)
    if path.suffix == ".pt2":
        torch.export.save(program, path)
        return
    inputs, outputs = [*leaves(obs), *others], ["action", "scores"]
    if "state" in others:
        outputs.append("next_state")
    torch.onnx.export(program, f=path, input_names=inputs, output_names=outputs, external_data=False, verbose=False)


class _Greedy(nn.Module):
    """A policy's greedy action as a pure function, whose recurrent state is an input and an output."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: Obs) -> tuple[Tensor, ...]:
        obs, *others = inputs
        states = [RecurrentState(others.pop().clone())] if self.policy._state_size else []
        scores = mask_scores(self.policy(obs, *states), others[0] if others else None)
        return scores.argmax(dim=1), scores, *(each.state for each in states)
