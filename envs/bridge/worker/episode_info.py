"""The outermost wrapper of each single env, in this process or in a worker."""

import copy
import math
import signal
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from envs.bridge.worker.layers import layers
from envs.bridge.worker.masks import KEY, joined, mask_among, mask_method
from envs.bridge.worker.seeding import seed_process, seed_spaces
from envs.bridge.worker.wrapper_state import State, WrapperState

_DLPACK_CPU = 1


class Ending(NamedTuple):
    """How an episode ended. NaN means that the env did not say."""

    game_over: float = 1.0  # 0 if only a life was lost.
    score: float = math.nan
    success: float = math.nan


class EpisodeInfoWrapper(gymnasium.Wrapper):
    """Replaces an env's `info` with its action mask, wherever the env keeps that, and each episode's `Ending`.

    The `Ending` comes with the next reset, since only then is it known whether the whole game is over.
    number: the env's place in its batch.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], number: int = 0, *, reads_masks: bool = True) -> None:
        super().__init__(env)
        self._number, self._reads_masks, self._mask_method = number, reads_masks, mask_method(env)
        self._state = WrapperState(layers(env))
        self._recorder = next((_Recorder(layer) for layer in reversed(layers(env)) if is_recorder(layer)), None)
        # The `EpisodicLifeEnv` of OpenAI Baselines, which Stable-Baselines3 and CleanRL have too.
        self._lives: Any = next((layer for layer in layers(env) if hasattr(layer, "was_real_done")), None)
        self._last: tuple[bool, Mapping[str, Any]] | None = None  # `truncated` and `info` of an episode's last step.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        last, self._last = self._last, None
        if seed is not None:
            seed_spaces(self.env, seed)
        if self._lives and (seed is not None or (last and last[0])):
            self._lives.was_real_done = True  # Or it would play on with the old game.
        game_over = self._lives is None or self._lives.was_real_done
        recorded, mark = self._recorder.progress() if self._recorder else (math.nan, None)
        obs, first_info = self.env.reset(seed=seed, options=options)
        mask = self._mask_info(obs, first_info)
        if last is None:
            return obs, mask
        truncated, info = last
        if self._recorder:
            game_over = truncated or self._recorder.progress()[1] is not mark
        if not math.isnan(reported := _reported_score(info)):
            game_over, recorded = True, reported
        success = float(np.asarray(info.get("is_success", math.nan), float).item())
        return obs, {"ending": np.array(Ending(1.0, recorded, success) if game_over else Ending(0.0)), **mask}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._last = (truncated, info) if terminated or truncated else None
        return obs, reward, terminated, truncated, {} if terminated else self._mask_info(obs, info)

    def read_wrappers(self) -> State:
        return self._state.read()

    def write_wrappers(self, states: list[State], frozen: bool) -> None:
        self._state.write(states[self._number % len(states)], frozen=frozen)

    def _mask_info(self, obs: Any, info: Any) -> dict[str, Any]:
        if not self._reads_masks:
            return {}
        mask = mask_among(info, obs)
        if mask is None and self._mask_method:
            mask = self._mask_method()
        return {} if mask is None else {KEY: joined(mask, self.action_space)}


class InWorker(EpisodeInfoWrapper):
    """Also seeds the worker's process, and makes each result safe to send to the parent."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            # The terminal's signals reach the whole process group, and the trainer needs its envs to finish.
            for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
                signal.signal(number, signal.SIG_IGN)
            seed_process(seed)
        obs, info = super().reset(seed=seed, options=options)
        return self.sendable(obs), self.sendable(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = super().step(action)
        return self.sendable(obs), reward, terminated, truncated, self.sendable(info)

    def sendable(self, obs: Any) -> Any:
        _require_host(obs)
        # The worker keeps a final observation while it resets the env, which may reuse the arrays.
        return copy.deepcopy(obs)


def is_recorder(layer: Any) -> bool:
    """Whether it is Gymnasium's `RecordEpisodeStatistics`, for one env or many, or Stable-Baselines3's `Monitor`."""
    return "episode_returns" in vars(layer) and bool({"episode_count", "rewards"} & vars(layer).keys())


def _reported_score(info: Mapping[str, Any]) -> float:
    episode = info.get("episode")
    return float(np.asarray(episode["r"]).item()) if isinstance(episode, Mapping) and "r" in episode else math.nan


class _Recorder(NamedTuple):
    """The innermost wrapper that records episode statistics."""

    layer: Any

    def progress(self) -> tuple[float, object]:
        """Return the score so far, and an object that it replaces when it begins another episode."""
        if "rewards" in vars(self.layer):
            return float(sum(self.layer.rewards)), self.layer.rewards
        return float(np.asarray(self.layer.episode_returns).item()), self.layer.episode_start_time


def _require_host(obs: Any) -> None:
    if isinstance(obs, Mapping | tuple):
        for part in obs.values() if isinstance(obs, Mapping) else obs:
            _require_host(part)
    elif hasattr(obs, "__cuda_array_interface__") or (
        hasattr(obs, "__dlpack_device__") and obs.__dlpack_device__()[0] != _DLPACK_CPU
    ):
        raise ValueError("A device array could only leave a subprocess through the host. Use vectorization=sync.")
