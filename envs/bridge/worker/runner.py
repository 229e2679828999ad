"""Run one single env for the bridge, in this process or in a worker."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from envs.bridge.worker.layers import layers
from envs.bridge.worker.limits import StepLimit
from envs.bridge.worker.masks import joined, mask_among, mask_method
from envs.bridge.worker.scores import Recorder, is_recorder, reported_score, tally_of
from envs.bridge.worker.seeding import seed_env
from envs.bridge.worker.unsaved import unsaved_wrappers
from envs.bridge.worker.wrapper_state import State, WrapperState


class Ending(NamedTuple):
    """How an episode ended. NaN means that the env did not say."""

    game_over: float = 1.0  # 0 if only a life was lost.
    score: float = math.nan
    success: float = math.nan


class Start(NamedTuple):
    obs: Any
    mask: Any
    info: Mapping[str, Any]
    ending: Ending  # Of the episode before: only after the reset is it known whether the whole game was over.


class Played(NamedTuple):
    obs: Any
    mask: Any
    info: Mapping[str, Any]
    reward: Any
    terminated: Any
    truncated: Any
    own_reward: float  # From beneath the wrappers. NaN if that is `reward`.


class Runner:
    """Steps and resets an env, and finds its action mask and its score. number: the env's place in its batch."""

    def __init__(self, env: gymnasium.Env[Any, Any], number: int, *, reads_masks: bool) -> None:
        self._env, self._number, self._reads_masks, self._mask_method = env, number, reads_masks, mask_method(env)
        self._state, self._tally = WrapperState(layers(env)), tally_of(env)
        self._limit = next((layer for layer in layers(env) if isinstance(layer, StepLimit)), None)
        beneath = reversed(layers(self._tally or env))
        self._recorder = next((Recorder(layer) for layer in beneath if is_recorder(layer)), None)
        # The `EpisodicLifeEnv` of OpenAI Baselines, which Stable-Baselines3 and CleanRL have too.
        self._lives: Any = next((layer for layer in layers(env) if hasattr(layer, "was_real_done")), None)

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> Start:
        if seed is not None:
            seed_env(self._env, seed)
        if self._tally:
            self._tally.take()
        return self._start(Ending(), *self._reset(seed=seed, options=options, whole_game=seed is not None))

    def play(self, action: Any) -> Iterator[Any]:
        """Yield what was `Played`, and then any next `Start`. Copy the first at once: a reset may reuse its arrays."""
        if self._limit:
            self._limit.agent_steps += 1
        obs, reward, terminated, truncated, info = self._env.step(action)
        if self._limit and self._limit.is_reached():
            truncated = True
        mask = None if terminated else self._mask(obs, info)
        own_reward = self._tally.take() if self._tally else math.nan
        ended = terminated or truncated
        yield Played(obs, mask, self._kept(_copy(info) if ended else info), reward, terminated, truncated, own_reward)
        if ended:
            yield self._restart(bool(truncated), info)

    def call(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        found = self._env.get_wrapper_attr(name)
        return found(*arguments, **options) if callable(found) else found

    def set_attr(self, name: str, value: Any) -> None:
        self._env.set_wrapper_attr(name, value)

    def read_wrappers(self) -> State:
        return self._state.read()

    def write_wrappers(self, states: list[State], frozen: bool) -> None:
        self._state.write(states[self._number % len(states)], frozen=frozen)

    def unsaved_wrappers(self) -> list[str]:
        return unsaved_wrappers(layers(self._env))

    def close(self) -> None:
        self._env.close()

    def _restart(self, truncated: bool, last_info: Mapping[str, Any]) -> Start:
        success = float(np.asarray(last_info.get("is_success", math.nan), float).item())
        reported = reported_score(self._tally.report if self._tally else last_info.get("episode"))
        recorded, mark = self._recorder.progress() if self._recorder else (math.nan, None)
        game_over = truncated or self._lives is None or self._lives.was_real_done
        obs, info = self._reset(whole_game=truncated)
        if self._recorder:
            game_over = truncated or self._recorder.progress()[1] is not mark
        if self._tally and not self._tally.was_reset:
            game_over = truncated
        if not math.isnan(reported):
            game_over, recorded = True, reported
        return self._start(Ending(1.0, recorded, success) if game_over else Ending(0.0), obs, info)

    def _reset(self, *, whole_game: bool, **arguments: Any) -> tuple[Any, Mapping[str, Any]]:
        if self._lives and whole_game:
            self._lives.was_real_done = True  # Or it would play on with the old game.
        result = self._env.reset(**arguments)
        self._tally = tally_of(self._env)  # A wrapper may have put another env beneath itself.
        return result

    def _start(self, ending: Ending, obs: Any, info: Mapping[str, Any]) -> Start:
        if self._limit and ending.game_over:
            self._limit.agent_steps = 0
        if self._tally:
            self._tally.was_reset = False
        return Start(obs, self._mask(obs, info), self._kept(info), ending)

    def _mask(self, obs: Any, info: Any) -> Any:
        if not self._reads_masks:
            return None
        mask = mask_among(info, obs)
        if mask is None and self._mask_method:
            mask = self._mask_method()
        return None if mask is None else joined(mask, self._env.action_space)

    def _kept(self, info: Any) -> Mapping[str, Any]:
        return dict(info or {})


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(part) for key, part in value.items()}
    return value.copy() if isinstance(value, np.ndarray | list) else value
