"""Exports a policy to ONNX or `torch.export`."""

import copy
import importlib.util
from pathlib import Path
from typing import Any

import torch
from gymnasium.vector import VectorEnv
from torch import nn
from torch.utils._pytree import tree_map

from envs.bridge._carrying import read_wrappers
from envs.observations import Obs, leaves, map_obs, zeros
from rl.errors import UserError, missing_extra
from rl.maths.choices import best_actions
from rl.maths.masks import mask_scores
from rl.networks.acting import Policy
from rl.networks.preprocessing import Preprocessing
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState
from rl.training.env_record import EnvRecord

# An exported program keeps the device that it was traced on, and every machine has this one.
_CPU = torch.device("cpu")


def export_policy(policy: Policy, env: Any = None, path: Path | str | None = None) -> list[str]:
    """Write `policy` to a new `.onnx` file, or a `.pt2` one for `torch.export.load`. See docs/lab.md.

    It takes a batch of any size: `obs`, then `mask` if it learned with masks, then `state` if it is recurrent, which is
    zeros at an episode's start. It gives `action`, which has the greatest score, then `scores`, then `next_state`.
    Observations, masks and actions are the Gymnasium env's own.

    env: the one that it is being trained in. A loaded policy needs none: `export_policy(policy, path)`.
    Returns the names of the run's wrappers that the file does not hold, and its observations must have passed through.
    """
    if path is None:
        env, path = None, env
    path, record = Path(path).expanduser(), _record_of(policy, env)
    spaces = policy._spaces or record.spaces
    if path.suffix not in (".onnx", ".pt2") or path.exists() or not path.parent.is_dir():
        raise UserError(f"{path} must name a new .onnx or .pt2 file, in a directory that exists.")
    if path.suffix == ".onnx" and not importlib.util.find_spec("onnxscript"):
        raise missing_extra("Writing ONNX", "onnx")
    if unheld := sorted(record.learners - {record.normalizer and record.normalizer.name}):
        raise UserError(
            f"The policy's input depends on what {', '.join(unheld)} learned, which an exported file cannot hold. "
            "Play it through rl.load_policy(run_dir, env), or export the bare network with torch.export.export."
        )
    preprocessing = record.preprocessing(normalizes=True)
    # The example has two rows, since a batch size of 1 would be taken for a constant.
    obs, others = zeros(preprocessing.stacked_space, 2, device=_CPU), {}
    if spaces.masked:
        others["mask"] = torch.ones(2, spaces.mask_width(is_separate=True), dtype=torch.bool)
    if policy._state_size:
        others["state"] = torch.zeros(2, policy._state_size)
    example, batch = (obs, *others.values()), torch.export.Dim("batch")
    sizes = {"inputs": tree_map(lambda _: {0: batch}, example)}
    module = _Greedy(copy.deepcopy(policy), spaces, preprocessing).to(_CPU).eval()
    for weight in (*module.parameters(), *module.buffers()):
        weight.data = weight.data.contiguous()  # A .pt2 file expects no other layout.
    program = torch.export.export(module, example, dynamic_shapes=sizes)
    if path.suffix == ".pt2":
        torch.export.save(program, path)
        return list(preprocessing.wrappers)
    assert spaces.actions is not None
    actions = leaves(spaces.actions.space, "action")
    inputs, outputs = [*leaves(obs), *others], [*actions, "scores"]
    if "state" in others:
        outputs.append("next_state")
    torch.onnx.export(program, f=path, input_names=inputs, output_names=outputs, external_data=False, verbose=False)
    return list(preprocessing.wrappers)


def _record_of(policy: Policy, env: Any) -> EnvRecord:
    if policy._record is not None:
        return policy._record
    if not isinstance(env, VectorEnv):
        raise UserError("This policy was not loaded from a run. Pass its env: export_policy(policy, env, path).")
    return EnvRecord.of(env, Spaces.of(env), read_wrappers(env))


class _Greedy(nn.Module):
    """A policy's greedy action as a pure function, whose recurrent state is an input and an output."""

    def __init__(self, policy: Policy, spaces: Spaces, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.policy, self._spaces, self._preprocessing = policy, spaces, preprocessing

    def forward(self, *inputs: Obs) -> tuple[Obs, ...]:
        spaces, (obs, *others) = self._spaces, inputs
        assert spaces.actions is not None
        states = [RecurrentState(others.pop().clone())] if self.policy._state_size else []
        mask = spaces.mask_for_agent(others[0], is_separate=True) if others else None
        scores = mask_scores(self.policy(self._preprocessing.apply(obs), *states), mask)
        action = spaces.actions.values_of(best_actions(scores, spaces.choices))
        # As for observations, the keys are sorted, which is the order of the outputs' names.
        return map_obs(torch.clone, action), scores, *(each.state for each in states)
