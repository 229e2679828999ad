"""The Gymnasium vector env."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from torch import Tensor

from envs import _ids
from envs._reset_mask import FIRST_RESET
from envs.atari._resets import mask_of, seeds_of
from envs.atari.games.roms import Rules, find_rom
from envs.atari.games.screen import palette
from envs.atari.games.setup import Settings, Setup, check_choice, check_count
from envs.atari.games.table import ACTION_NAMES
from envs.atari.kernel.layout import Fault, Phase, Variable
from envs.atari.kernel.programs import Program
from envs.atari.runtime import snapshots
from envs.atari.runtime.engine import Engine
from envs.atari.runtime.starts import ENDLESS_START, build_pool, probes_as_pal
from envs.device.machine import HostMemoryError, free_host_memory
from envs.protocol import DeviceEnv, Step


class AtariEnv(DeviceEnv):
    """`num_envs` Atari 2600 consoles on one device, with the standard preprocessing. See docs/atari.md.

    game: a name such as "pong" or "ALE/Pong-v5", or the path of a ROM file. An id with "-ram" observes RAM.
        A list of games gives each an equal block of the envs, and all 18 actions.
    frameskip: frames per step. Above 1, an observation is the maximum of the last two.
    repeat_prob: the chance, on each frame, that the last action sticks. By default 0.25, whatever the id.
    max_noop_steps: an episode begins with 1 to this many no-op frames; 0 for none.
    max_episode_frames: an episode is truncated by the step that reaches this; 0 or None for never.
    color_mode, rescale: "gray" (the default), "rgb" or "ram"; whether pictures are shrunk to 84 x 84.
    mode, difficulty: as in ALE; None for the default.
    exact_resets: play ALE's reset at each episode's end, in place of copying one of a pool of ALE's starts.
    fire_reset: press FIRE for one frame before the no-ops, in games that have that action.
    warmup_steps: `reset` plays 0 to this many random steps in each env, to spread the batch out.
    rules: for a ROM of your own, a dict, a TOML file or the name of the game whose rules apply.

    These three change only the speed:
    translate: compile the ROM to native code. True: now. False: never. None: once the env has run long enough.
    num_threads: on the CPU; None for all that the process may use.
    consoles_per_warp: on a GPU, 1 to 32; None to time the choices once on the card. A translated ROM needs 1.
    """

    metadata = {**DeviceEnv.metadata, "render_modes": ["rgb_array"], "render_fps": 15, "atari": True}  # noqa: RUF012
    autoreset_mode = AutoresetMode.SAME_STEP

    def __new__(cls, game: object = None, *_: Any, **__: Any) -> Self:
        if cls is AtariEnv and isinstance(game, list | tuple):
            from envs.atari._many import ManyGames  # Which is a subclass.

            return super().__new__(ManyGames)  # type: ignore[return-value]
        return super().__new__(cls)

    def __init__(
        self,
        game: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        num_envs: int = 1,
        device: str | torch.device = "cpu",
        *,
        frameskip: int = 4,
        frame_stack: int = 4,
        repeat_prob: float | None = None,
        max_noop_steps: int = 30,
        max_episode_frames: int | None = 108_000,
        color_mode: str | None = None,
        rescale: bool = True,
        full_action_space: bool = False,
        mode: int | None = None,
        difficulty: int | None = None,
        exact_resets: bool = False,
        fire_reset: bool = False,
        warmup_steps: int = 0,
        rules: Rules | None = None,
        render_mode: str | None = None,
        translate: bool | None = None,
        num_threads: int | None = None,
        consoles_per_warp: int | None = None,
    ) -> None:
        if not isinstance(game, str | os.PathLike):
            raise ValueError(f"game must be a name or a path, or for AtariEnv itself a list of them, not {game!r}.")
        if repeat_prob is None:
            if advice := _ids.stickiness_advice(game, "repeat_prob"):
                warnings.warn(advice, stacklevel=2)
            repeat_prob = 0.25
        color_mode = _ids.color_mode_of(game, color_mode)
        settings = Settings(
            frameskip=frameskip,
            frame_stack=frame_stack,
            repeat_prob=repeat_prob,
            max_noop_steps=max_noop_steps,
            max_episode_frames=max_episode_frames,
            color_mode=color_mode,
            rescale=rescale,
            full_action_space=full_action_space,
            mode=mode,
            difficulty=difficulty,
            fire_reset=fire_reset,
            render_mode=render_mode,
        )
        check_choice("exact_resets", exact_resets, [False, True])
        self.num_envs = check_count("num_envs", num_envs, 1, 2**20)
        self._exact_resets, self._warmup_steps = exact_resets, check_count("warmup_steps", warmup_steps, 0, 100_000)
        self._engine = engine = Engine(translate, num_threads, consoles_per_warp)
        device = _usable(device)
        engine.check(device)
        rom = find_rom(game, rules)
        if "pal" not in rom.entry:
            rom.entry["pal"] = probes_as_pal(rom, device)
        self._setup = setup = Setup(rom, settings)

        self._require_memory(device)

        self.game = rom.name
        self.action_names = [ACTION_NAMES[action] for action in setup.actions]
        self.frameskip, self.frame_stack, self.repeat_prob = frameskip, frame_stack, repeat_prob
        self.render_mode = render_mode
        # The no-ops and the press of FIRE that begin an episode count towards its limit.
        self.truncation_gap = max(1, ((max_episode_frames or 2**31) - max_noop_steps) // frameskip - 2 * fire_reset)
        self.metadata = {**self.metadata, "render_fps": (50 if setup.game.pal else 60) / frameskip}
        self.single_observation_space = Box(0, 255, (frame_stack, *setup.frame_shape), np.uint8)
        self.observation_space = _repeated(self.single_observation_space, self.num_envs)
        self.single_action_space = Discrete(len(setup.actions))
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        program = engine.first_program(setup, device)
        width = 1 if device.type == "cuda" else engine.threads
        self._pool = build_pool(setup, device, width, program, first_only=exact_resets)
        self._settle_on(device, program)
        self._started = False
        self._warn_if_over_at_start()

    @property
    def ram(self) -> Tensor:
        """A copy of each console's RAM, uint8 [N, 128]."""
        return self._consoles.field("console.ram").clone()

    @property
    def translated(self) -> bool:
        """Whether the ROM now runs as native code."""
        return self._consoles.program is not None

    def reset(
        self, *, seed: int | Sequence[int] | Tensor | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Start an episode in every env, or in those of `options["reset_mask"]`.

        One `seed` gives env i the seed `seed + i`; a list gives each its own.
        """
        where = mask_of(options, self.num_envs, self.device)
        if options and not self._started and not where.all():
            raise ResetNeeded(FIRST_RESET)
        self.expect_steps(0)
        if seed is None and self._started:
            self._restart(where)
        else:
            self._restart_seeded(where, seeds_of(seed, self.num_envs))
        self._started = True
        if self._warmup_steps and self.device.type != "meta":
            self._warm_up(where)
        return self._obs(), {"lives": self._lives()}

    def step(self, actions: Tensor, second_actions: Tensor | None = None) -> Step:
        """Play one action in each env. `second_actions` are the second player's, from the same set."""
        return self._step(actions, second_actions, restart=True)

    def expect_steps(self, steps: int | None) -> None:
        self._engine.expect_steps(self._consoles, self._pool, steps)

    def sample_actions(self, generator: torch.Generator | None = None) -> Tensor:
        """Return uniformly random actions, int64 [N], drawn on the device."""
        return torch.randint(len(self.action_names), (self.num_envs,), device=self.device, generator=generator)

    def render(self) -> Tensor:  # type: ignore[override]
        """Return each env's latest frame in full size and colour, uint8 [N, H, 160, 3]."""
        self._check_started()
        if not self._setup.painted:
            raise ValueError("An env that observes RAM paints nothing. Make it with render_mode='rgb_array'.")
        return self._colours[self._consoles.screen().int()]

    def snapshot(self, indices: snapshots.Indices = None) -> dict[str, Tensor]:
        """Return a copy of the envs `indices`, or of all."""
        self._check_started()
        return snapshots.take(self._consoles, indices)

    def restore(self, snapshot: Mapping[str, Tensor], indices: snapshots.Indices = None) -> Tensor:
        """Put a snapshot's envs into the slots `indices`, or into all, and return every env's observation."""
        if indices is not None:
            self._check_started()
        snapshots.put(self._consoles, snapshot, indices)
        self._started = True
        return self._obs()

    def state_dict(self) -> dict[str, Any]:
        return self.snapshot()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.restore(state)

    def to(self, device: str | torch.device) -> Self:
        """Move the env, in mid-episode if need be, and return it."""
        device = _usable(device)
        self._engine.check(device)
        if device != self.device:
            self.raise_if_faulted()
            state = self.snapshot() if self._started else None
            self._settle_on(device, self._engine.first_program(self._setup, device))
            if state is not None:
                self.restore(state)
        return self

    def raise_if_faulted(self) -> None:
        faults = self._consoles.take_faults()
        if Fault.BAD_ACTION in faults:
            raise ValueError(f"{self._bad_action()} It was played as NOOP, at some step since the last check.")
        if Fault.ENDLESS_START in faults:
            raise ValueError(ENDLESS_START.format(self.game))

    def __repr__(self) -> str:
        timing = f"frameskip={self.frameskip}, repeat_prob={self.repeat_prob}"
        return f"AtariEnv({self.game!r}, num_envs={self.num_envs}, device='{self.device}', {timing})"

    @property
    def _fires(self) -> bool:
        return self._setup.fires

    def _obs(self) -> Tensor:
        return self._consoles.stacks.clone()

    def _lives(self) -> Tensor:
        return self._consoles.field("episode.rules", torch.int32)[:, Variable.LIVES].clone()

    def _step(self, actions: Tensor, second_actions: Tensor | None, *, restart: bool) -> Step:
        """restart: whether an env that ends begins its next episode."""
        self._check_started()
        inputs = {"actions": self._checked("actions", actions)}
        if second_actions is not None:
            inputs["second_actions"] = self._checked("second_actions", second_actions)
        try:
            results = self._play(inputs, restart=restart)
        except IndexError:
            raise ValueError(f"{self._bad_action()} No env was stepped.") from None
        obs, reward, terminated, truncated = map(results.pop, ("obs", "reward", "terminated", "truncated"))
        results["_final_obs"] = results.pop("ended")
        return Step(obs, reward, terminated, truncated, results)

    def _play(self, inputs: dict[str, Tensor], *, restart: bool) -> dict[str, Tensor]:
        self._engine.count_step(self._consoles, self._pool)
        if restart:
            return self._run(Phase.PLAY | Phase.OBSERVE | Phase.BEGIN, **inputs)
        return self._consoles.run(Phase.PLAY | Phase.OBSERVE, 0, **inputs)

    def _restart(self, where: Tensor) -> None:
        """Begin some envs' next episodes, as a step does at their end."""
        self._run(Phase.BEGIN, ended=where)

    def _restart_seeded(self, where: Tensor, seeds: list[int]) -> None:
        seeded = torch.from_numpy(np.array([(seed, 0) for seed in seeds], np.uint64).view(np.uint8))
        rng = self._consoles.field("rng")
        rng.copy_(seeded.to(self.device).where(where[:, None], rng))
        starts = {"pool_states": self._pool.states, "pool_screens": self._pool.screens}
        self._consoles.run(Phase.COPY_START | Phase.BEGIN, self._pool.per_reset, ended=where, **starts)

    def _require_memory(self, device: torch.device) -> None:
        """The CPU would grant too much, and then kill the process."""
        needed = self.num_envs * (self._setup.peak_bytes + self._warmup_steps)
        if device.type == "cpu" and needed > (free := free_host_memory()):
            raise HostMemoryError(
                f"num_envs={self.num_envs} needs {needed / 1e9:,.1f} GB, but the CPU has {free / 1e9:,.1f} GB free. "
                "Lower num_envs or frame_stack."
            )

    def _serve(self, where: Tensor) -> dict[str, Tensor]:
        """Press FIRE in some envs, whose stacks then begin anew. Returns every env's `obs`, `reward` and `lives`."""
        given = {"ended": where, "reward": torch.zeros_like(where, dtype=torch.float32)}
        self._consoles.run(Phase.RUN_SCRIPT | Phase.BEGIN, self._setup.script.serve, **given)
        return {"obs": self._obs(), "reward": given["reward"], "lives": self._lives()}

    def _settle_on(self, device: torch.device, program: Program | None) -> None:
        try:
            pool = self._pool.to(device)
            consoles = self._engine.make_consoles(self._setup, self.num_envs, pool, program)
        except torch.OutOfMemoryError:
            raise torch.OutOfMemoryError(
                f"{self.num_envs} Atari envs do not fit in the free memory of {device}. "
                "Use fewer envs, or stop other programs on that GPU."
            ) from None
        self._colours = torch.from_numpy(palette(pal=self._setup.game.pal, gray=False).T.copy()).to(device)
        self.device, self._pool, self._consoles = device, pool, consoles

    def _run(self, phases: int, **inputs: Tensor) -> dict[str, Tensor]:
        """Launch `phases` together with whichever gives the ended envs a new start."""
        if self._exact_resets:
            return self._consoles.run(phases | Phase.RUN_SCRIPT, self._setup.script.restart, **inputs)
        inputs |= {"pool_states": self._pool.states, "pool_screens": self._pool.screens}
        return self._consoles.run(phases | Phase.COPY_START, len(self._pool.states), **inputs)

    def _warm_up(self, where: Tensor) -> None:
        """Play each of some envs for a random number of steps. Only its own generator decides how."""
        streams = [np.random.default_rng(rng) for rng in self._consoles.field("rng").tolist()]
        lengths = np.array([stream.integers(self._warmup_steps + 1) for stream in streams]) * where.cpu().numpy()
        plans = [stream.integers(len(self.action_names), size=self._warmup_steps, dtype=np.uint8) for stream in streams]
        kept = []
        for done, actions in enumerate(np.array(plans).T[: lengths.max()]):
            rows = torch.from_numpy(np.flatnonzero(lengths == done))
            kept.append((self.snapshot(rows), rows))
            self.step(torch.from_numpy(actions).to(self.device))
        for snapshot, rows in kept:
            snapshots.put(self._consoles, snapshot, rows)

    def _checked(self, name: str, actions: Any) -> Tensor:
        if not isinstance(actions, Tensor):
            actions = torch.as_tensor(np.array(actions), device=self.device)
        if actions.device != self.device:
            raise ValueError(f"{name} are on {actions.device}, but the env is on {self.device}. Move them with .to().")
        if actions.shape != (self.num_envs,) or actions.is_floating_point() or actions.is_complex():
            found = f"{actions.dtype} {list(actions.shape)}"
            raise ValueError(f"{name} must be integers of shape [{self.num_envs}], not {found}.")
        return actions.long().contiguous()

    def _bad_action(self) -> str:
        return f"An action is out of range: {self.game} takes 0 to {len(self.action_names) - 1}, {self.action_names}."

    def _check_started(self) -> None:
        if not self._started:
            raise ResetNeeded("Call env.reset() first.")

    def _warn_if_over_at_start(self) -> None:
        if self.device.type != "meta" and self._pool.is_over():
            warnings.warn(
                f"In this mode {self.game} is over as soon as it starts, as it is in ALE. Choose another mode.",
                stacklevel=3,
            )


def _usable(device: str | torch.device) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.") from None
    if device.type in ("cpu", "meta"):
        return torch.device(device.type)
    if device.type != "cuda":
        raise ValueError(f"The emulator runs on 'cpu' and 'cuda', not on {device.type!r}.")
    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= found:
        raise ValueError(
            f"device '{device}' was asked for, but torch finds {found} CUDA devices. "
            "Use device='cpu', or check `nvidia-smi` and that torch is a CUDA build."
        )
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def _repeated(space: Box, count: int) -> Box:
    """Return `batch_space(space, count)` without its memory: that holds four arrays the size of an observation."""
    batched = copy.deepcopy(space)
    batched._shape = shape = (count, *space.shape)
    for name in ("low", "high", "bounded_below", "bounded_above"):
        setattr(batched, name, np.broadcast_to(getattr(space, name), shape))
    return batched
