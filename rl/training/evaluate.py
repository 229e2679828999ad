"""Score a policy on whole episodes."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from PIL import Image

from envs._layers import title_of
from envs.observations import map_obs
from envs.protocol import Step
from rl.device.graph import Graphed
from rl.device.seeds import default_generator, derive_seed, generators_seeded
from rl.errors import wrapping_env_errors
from rl.maths.digits import format_score
from rl.networks.acting import Policy
from rl.storage.transition import Transition
from rl.training.finite import FiniteCheck, may_mend_observations
from rl.training.masks import ActionMasks
from rl.training.scoreboard import Scoreboard

# Asking whether all games are over makes the host wait for the device.
_STEPS_BETWEEN_LOOKS = 32

_log = logging.getLogger(__name__)


@dataclass
class Evaluation:
    returns: list[float]  # Raw scores of whole games.
    clip: list[Image.Image]  # The start of the first env's first episode, one image a step.
    truncated: int = 0  # How many of the games a limit cut short.
    success_rate: float | None = None  # If the env gives `is_success`.
    tasks: dict[str, "Evaluation"] = field(default_factory=dict)  # Each one's own, if the env has several.

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% confidence interval, by Student's t. One episode gives none."""
        count = len(self.returns)
        if count < 2:
            return None
        # With t = sqrt(df) * tan(angle), the t density is proportional to cos(angle) ** (df - 1).
        edges = np.linspace(0, math.pi / 2, 100_001)
        mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (count - 2))
        t = math.sqrt(count - 1) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
        return t * float(np.std(np.subtract(self.returns, self.returns[0]), ddof=1)) / math.sqrt(count)

    def __str__(self) -> str:
        if (margin := self.margin) is None:
            text = f"{format_score(self.mean)} in 1 episode"
        else:
            mean, half = (format_score(each, beside=margin) for each in (self.mean, margin))
            text = f"{mean} +/- {half} (95% confidence) over {len(self.returns)} episodes"
        if self.truncated:
            text += f", {self.truncated} cut short by a time limit"
        return text if self.success_rate is None else f"{text}, success rate {self.success_rate:.1%}"


def evaluate(
    policy: Policy,
    env: VectorEnv[Any, Any, Any],
    *,
    episodes: int,
    epsilon: float,
    seed: int,
    noise: bool = False,
    action_masks: bool = True,
    clip_steps: int = 0,
    max_episode_steps: int | None = None,
    cuda_graph: bool = True,
    should_stop: Callable[[], bool] = lambda: False,
) -> Evaluation | None:
    """Play `episodes` of each task in `env`, which gives tensors and resets in the same step.

    Returns None if told to stop. The global random streams and the policy are left as they were.
    """
    device, was_training = torch.device(getattr(env, "device", "cpu")), policy.training
    tasks = getattr(env, "tasks", ())
    board = Scoreboard(env.num_envs, device, games=episodes, limit=max_episode_steps, tasks=len(tasks) or 1)
    carried, policy._carried = policy._carried, None
    acting = {"epsilon": epsilon} | ({"noise": True} if noise else {})
    policy.eval()
    try:
        with generators_seeded(derive_seed(seed, "evaluation actions"), device):
            play = _Play(
                policy, env, board, acting, action_masks=action_masks, seed=derive_seed(seed, "evaluation envs")
            )
            clip = play.to_the_end(clip_steps, cuda_graph=cuda_graph, should_stop=should_stop)
    finally:
        policy.train(was_training)
        policy._carried = carried
    if clip is None:
        return None
    envs, scores, truncated, abandoned, successes = board.games()
    if abandoned.any():
        _log.warning(
            "%d of %d games had not ended after %s steps, and are scored as they stood. Set eval.max_episode_steps, "
            "or give the env a limit of its own.",
            *(abandoned.sum(), len(scores), f"{max_episode_steps:,}"),
        )
    success_rate = float(successes.mean()) if board.has_successes else None
    result = Evaluation(scores.tolist(), clip, int(truncated.sum()), success_rate)
    for number, task in enumerate(tasks):
        own = envs // (env.num_envs // len(tasks)) == number
        result.tasks[task] = Evaluation(scores[own].tolist(), [], int(truncated[own].sum()))
    return result


class _Play:
    """A step of it, like an iteration of training, neither reads from the device nor moves its state."""

    def __init__(
        self, policy: Policy, env: Any, board: Scoreboard, acting: dict[str, Any], *, action_masks: bool, seed: int
    ) -> None:
        self._policy, self._env, self._board = policy, env, board
        self._device, self._title = board.tally.table.device, title_of(env)
        with wrapping_env_errors(self._title):
            obs, info = env.reset(seed=seed)
            self._masks = ActionMasks.of(env, obs, info) if action_masks else None
        self._obs = map_obs(torch.clone, obs)
        self._acting: dict[str, Any] = acting | {"generator": default_generator(self._device)}
        if self._masks:
            self._acting["mask"] = self._masks.present
        self._finite = FiniteCheck(self._title, self._obs, self._device)
        self._is_strict = not may_mend_observations(policy)

    def step(self) -> None:
        self._finite.note(self._obs)
        actions = self._policy.act(self._obs, **self._acting)
        with wrapping_env_errors(self._title):
            step = Step(*self._env.step(actions))
            if self._masks:
                self._masks.advance(actions, step)
        if self._policy._state_size:
            self._policy.forget(Transition.of(actions, step).reset)
        map_obs(torch.Tensor.copy_, self._obs, step.obs)
        self._board.add(step)

    def to_the_end(
        self, clip_steps: int, *, cuda_graph: bool, should_stop: Callable[[], bool]
    ) -> list[Image.Image] | None:
        """Return the clip, or None if told to stop."""
        step, steps_between_looks = self.step, 1
        if getattr(self._env, "capturable", False):
            steps_between_looks = _STEPS_BETWEEN_LOOKS
            if cuda_graph and self._device.type == "cuda":
                step = Graphed(self.step, self._device, "evaluation", quiet=True)
        clip: list[Image.Image] = []
        is_over, filming = False, self._env.render_mode == "rgb_array"
        while not is_over:
            if should_stop():
                return None
            screens: list[torch.Tensor] = []
            for _ in range(steps_between_looks):
                if filming and len(clip) + len(screens) < clip_steps:
                    screens.append(self._screen())
                step()
            is_over, is_stuck, first_is_over = self._board.progress()
            clip += [Image.fromarray(np.asarray(screen.cpu())).quantize() for screen in screens]
            filming = filming and not first_is_over
            self._require_sound()
            if is_stuck and not is_over:
                self._restart()
        return clip[: self._board.first_game_steps()]

    def _restart(self) -> None:
        with wrapping_env_errors(self._title):
            obs, info = self._env.reset()
            if self._masks:
                self._masks.begin(obs, info)
        map_obs(torch.Tensor.copy_, self._obs, obs)
        self._policy.forget(torch.ones(self._env.num_envs, dtype=torch.bool, device=self._device))
        self._board.restart()

    def _screen(self) -> torch.Tensor:
        with wrapping_env_errors(self._title):
            screen = self._env.render()[0]
            return screen.clone() if isinstance(screen, torch.Tensor) else torch.from_numpy(np.array(screen))

    def _require_sound(self) -> None:
        if self._masks:
            self._masks.require_actions()
        self._finite.require_rewards(self._board.scores)
        if self._is_strict:
            self._finite.raise_if_noted()
