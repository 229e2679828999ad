"""What a run keeps of its env, so that its policy can be played and exported with none."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from envs.actions import Choices
from envs.bridge._carrying import Learned, bridge_of
from envs.bridge._wrapper_facts import INERT, WrapperFacts, observation_space_of, wrapper_facts
from envs.wrappers import FrameStack, Transform
from rl.networks.preprocessing import Preprocessing
from rl.storage.spaces import Spaces


@dataclass(frozen=True)
class EnvRecord:
    """An observation passes from the env through `wrappers`, and then through `transforms` and `added_stack`."""

    spaces: Spaces  # The network's.
    own_obs: Space[Any]  # After the wrappers.
    wrappers: list[WrapperFacts]  # From the outermost in.
    learned: Learned
    transforms: list[dict[str, Any]]
    added_stack: int | None

    @classmethod
    def of(cls, env: Any, spaces: Spaces, learned: Learned) -> Self:
        transforms, added_stack, bridge = [], None, bridge_of(env)
        while type(env) in (Transform, FrameStack) or isinstance(env, INERT):
            if isinstance(env, Transform):
                transforms.append(env.change.options)
            elif isinstance(env, FrameStack):
                added_stack = env.frame_stack
            env = env.env
        wrappers = [*wrapper_facts(env), *(bridge.wrapper_facts if bridge else ())]
        return cls(spaces, observation_space_of(env), wrappers, learned, transforms[::-1], added_stack)

    def as_dict(self) -> dict[str, Any]:
        """Return the contents of `env.pt`. Earlier releases wrote the first three keys, and for some envs only."""
        spaces = self.spaces
        assert spaces.actions is not None
        return {
            "spaces": spaces.outline,
            "wrappers": self.learned,
            "masked": spaces.masked,
            "obs": _packed(spaces.obs),
            "frame_stack": spaces.frame_stack,
            "actions": _packed(spaces.actions.space),
            "env_takes_choices": spaces.env_takes_choices,
            "own_obs": _packed(self.own_obs),
            "wrapper_facts": [facts._asdict() for facts in self.wrappers],
            "transforms": self.transforms,
            "added_stack": self.added_stack,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        spaces = Spaces(
            _unpacked(stored["obs"]),
            0,
            stored["frame_stack"],
            masked=stored["masked"],
            actions=Choices(_unpacked(stored["actions"])),
            env_takes_choices=stored["env_takes_choices"],
        )
        return cls(
            spaces.with_heads(spaces.env_takes_choices),
            _unpacked(stored["own_obs"]),
            [WrapperFacts(**facts) for facts in stored["wrapper_facts"]],
            stored["wrappers"],
            stored["transforms"],
            stored["added_stack"],
        )

    @property
    def learners(self) -> set[str]:
        """The wrappers whose saved state may shape observations or actions."""
        names = {path.partition(".")[0] for state in self.learned[:1] for path in state}
        return names - {"NormalizeReward", *(facts.name for facts in self.wrappers if facts.is_inert)}

    @property
    def needed(self) -> list[str]:
        """The wrappers that a policy needs, and whose absence the shape of an observation would not show."""
        unseen = {each.name for each in self._active if each.is_added and not each.reshapes}
        return sorted(unseen | self.learners)

    @property
    def normalizer(self) -> WrapperFacts | None:
        """The `NormalizeObservation` whose place a policy can take: it is the only one, and nothing follows it."""
        found = [facts for facts in self._active if facts.epsilon is not None]
        can_be_replaced = len(found) == 1 and found[0] is self._active[0] and found[0].name in self.learners
        return found[0] if can_be_replaced else None

    @property
    def is_direct(self) -> bool:
        """Whether observations of the right shape, from a plain env, are what the network takes."""
        return not (self.needed or self.transforms or self.added_stack)

    def preprocessing(self, *, normalizes: bool) -> Preprocessing:
        """normalizes: whether it takes the place of the `normalizer`, with the first env's statistics."""
        moments, replaced = None, self.normalizer if normalizes else None
        if replaced:
            mean, variance = (self.learned[0][f"{replaced.name}.1.obs_rms.{name}"] for name in ("mean", "var"))
            moments = mean.float(), (variance + replaced.epsilon).sqrt().float()
        return Preprocessing(
            self.own_obs,
            frame_stack=None if self.added_stack else self.spaces.frame_stack,
            moments=moments,
            transforms=self.transforms,
            added_stack=self.added_stack,
            wrappers=[facts.name for facts in reversed(self._active) if facts.is_added and facts is not replaced],
        )

    @property
    def _active(self) -> list[WrapperFacts]:
        return [facts for facts in self.wrappers if not facts.is_inert]


def _packed(space: Space[Any]) -> tuple[Any, ...]:
    """Return a space as plain values and tensors, since loading runs no code."""
    if isinstance(space, Dict):
        return "Dict", [(key, _packed(part)) for key, part in space.items()]
    if isinstance(space, Tuple):
        return "Tuple", [_packed(part) for part in space]
    if isinstance(space, Discrete):
        return "Discrete", int(space.n), int(space.start), str(space.dtype)
    if isinstance(space, MultiBinary):
        return "MultiBinary", np.array(space.n).tolist()
    if isinstance(space, MultiDiscrete):
        return "MultiDiscrete", torch.tensor(space.nvec.copy()), torch.tensor(space.start.copy())
    assert isinstance(space, Box)
    return "Box", torch.tensor(space.low.copy()), torch.tensor(space.high.copy())


def _unpacked(packed: tuple[Any, ...]) -> Space[Any]:
    match packed:
        case "Dict", parts:
            return Dict([(key, _unpacked(part)) for key, part in parts])
        case "Tuple", parts:
            return Tuple(map(_unpacked, parts))
        case "Discrete", size, start, dtype:
            return Discrete(size, start=start, dtype=np.dtype(dtype))
        case "MultiBinary", shape:
            return MultiBinary(shape)
        case "MultiDiscrete", sizes, starts:
            return MultiDiscrete(sizes.numpy(), sizes.numpy().dtype, start=starts.numpy())
    _, low, high = packed
    return Box(low.numpy(), high.numpy(), dtype=low.numpy().dtype)
