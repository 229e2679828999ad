"""Play a game here and in ALE, and compare them on every frame. The tests and `resident-check` use this."""

import os
from typing import Any, NamedTuple

import ale_py
import numpy as np
import torch

from envs.atari._env import AtariEnv
from envs.atari.games.script import input_bits
from envs.atari.games.table import ACTION_NAMES
from envs.atari.kernel.layout import STATE_FIELDS, Phase


class Mismatch(AssertionError):
    """The emulator and ALE differ."""


class Played(NamedTuple):
    frames: int
    episodes: int  # That ended.
    rewards: int  # Frames that paid one.
    repeats: int  # Frames on which another action than the chosen one was executed.


def open_ale(rom: str | os.PathLike[str], *, mode: int | None = None, difficulty: int | None = None) -> Any:
    """Return ALE as Gymnasium's seeded reset leaves it, without sticky actions. `rom` is a game's id or a path."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("random_seed", 0)
    ale.loadROM(str(ale_py.roms.get_rom_path(rom) if isinstance(rom, str) else rom))
    if mode is not None:
        ale.setMode(mode)
    if difficulty is not None:
        ale.setDifficulty(difficulty)
    ale.reset_game()
    return ale


def compare(rom: str | os.PathLike[str], frames: int, *, seed: int = 0, **settings: Any) -> Played:
    """Play `frames` of random actions, across episode ends, or raise `Mismatch`. `settings` go to `AtariEnv`."""
    fixed = {"frameskip": 1, "frame_stack": 1, "max_noop_steps": 0, "exact_resets": True, "full_action_space": True}
    defaults = {"repeat_prob": 0.0, "color_mode": "ram", "render_mode": "rgb_array", "consoles_per_warp": 1}
    arguments: dict[str, Any] = defaults | {"translate": False} | settings | fixed
    env = AtariEnv(rom, **arguments)
    if arguments["translate"] and not env.translated:
        raise Mismatch(f"{env.game} could not be translated; the warning above says why")
    ale = open_ale(rom, mode=settings.get("mode"), difficulty=settings.get("difficulty"))
    consoles, random = env._engines[0].consoles, np.random.default_rng(seed)
    action_with = {input_bits(name): action for action, name in enumerate(ACTION_NAMES)}
    choices = torch.arange(len(ACTION_NAMES), device=env.device).split(1)
    # On the CPU these arrays are the tensors' own memory. For a GPU, `check` refreshes them.
    mirrors = consoles.states.cpu(), consoles.screens.cpu()
    state, screens = mirrors[0].numpy()[0], mirrors[1].numpy()[0]
    ram, buffer = state[STATE_FIELDS["console.ram"]], state[STATE_FIELDS["console.frame.buffer"]]
    counter = state[STATE_FIELDS["episode.frames"]].view(np.int32)

    def check(when: str, lives: torch.Tensor, **numbers: tuple[Any, Any]) -> None:
        if consoles.states.is_cuda:
            mirrors[0].copy_(consoles.states)
            mirrors[1].copy_(consoles.screens)
        for what, ours, theirs in (("RAM", ram, ale.getRAM()), ("screen", screens[buffer[0]], ale.getScreen())):
            if ours.tobytes() != theirs.tobytes():
                raise Mismatch(f"{env.game}, {when}: {what} {_difference(ours, theirs)}")
        numbers |= {"lives": (lives.item(), ale.lives()), "frame_number": (counter.item(), ale.getEpisodeFrameNumber())}
        for what, (ours, theirs) in numbers.items():
            if ours != theirs:
                raise Mismatch(f"{env.game}, {when}: {what} is {ours}, and {theirs} in ALE")

    check("at the start", env.reset(seed=seed)[1]["lives"])
    episodes = rewards = repeats = action = 0
    for frame in range(frames):
        # Held actions get further in most games than a new one on each frame.
        if random.random() < 0.2:
            action = int(random.integers(len(ACTION_NAMES)))
        # The phases of `env.step` in two parts, to see an episode's last frame too.
        result = consoles.run(Phase.PLAY, actions=choices[action])
        executed = action_with[int(consoles.field("episode.held")[0, 0])] if env.repeat_prob else action
        reward, over = ale.act(executed), ale.game_over(with_truncation=False)
        pairs = {"reward": (result["reward"].item(), reward), "game_over": (result["terminated"].item(), over)}
        check(f"frame {frame}", result["lives"], **pairs)
        rewards, repeats = rewards + (reward != 0), repeats + (executed != action)
        if over or result["truncated"].item():
            episodes += 1
            ale.reset_game()
            check(f"the start after frame {frame}", env.reset()[1]["lives"])
    return Played(frames, episodes, rewards, repeats)


def _difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    if ours.shape != theirs.shape:
        return f"has shape {ours.shape}, and {theirs.shape} in ALE"
    places = np.argwhere(ours != theirs)
    first = tuple(places[0])
    extent = f"{len(places)} places from {places[0].tolist()} to {places[-1].tolist()}"
    return f"differs in {extent}: the first is {ours[first]}, and {theirs[first]} in ALE"
