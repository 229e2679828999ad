"""Score a policy on whole episodes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from PIL import Image

from rl.device.seeds import derive_seed
from rl.errors import wrapping_env_errors
from rl.networks.policies import Policy


class Evaluation(NamedTuple):
    returns: list[float]  # Raw scores of whole games.
    clip: list[Image.Image]  # The start of the first env's first episode, one image a step.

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
        return t * float(np.std(self.returns, ddof=1)) / math.sqrt(count)

    def __str__(self) -> str:
        if self.margin is None:
            return f"{self.mean:.1f} in 1 episode"
        return f"{self.mean:.1f} +/- {self.margin:.1f} (95% confidence) over {len(self.returns)} episodes"


def evaluate(
    policy: Policy,
    env: VectorEnv[Any, Any, Any],
    *,
    episodes: int,
    epsilon: float,
    seed: int,
    clip_steps: int = 0,
    should_stop: Callable[[], bool] = lambda: False,
) -> Evaluation | None:
    """Play `episodes` in `env`, which gives tensors and resets in the same step. Returns None if told to stop.

    Each env plays a fixed share: the first episodes to finish anywhere would favour the short ones. The global random
    streams and the policy are left as they were.
    """
    with wrapping_env_errors():
        obs, _ = env.reset(seed=derive_seed(seed, "evaluation envs"))
    generator = torch.Generator(getattr(env, "device", "cpu")).manual_seed(derive_seed(seed, "evaluation actions"))
    owed = np.array([len(share) for share in np.array_split(range(episodes), env.num_envs)])
    scores = np.zeros(env.num_envs)
    result = Evaluation([], [])
    filming = env.render_mode == "rgb_array"
    was_training = policy.training
    policy.eval()
    try:
        while owed.any():
            if should_stop():
                return None
            actions = policy.act(obs, epsilon=epsilon, generator=generator)
            with wrapping_env_errors():
                if filming and len(result.clip) < clip_steps:
                    screens: Any = env.render()
                    screen = screens[0].cpu() if isinstance(screens[0], torch.Tensor) else screens[0]
                    result.clip.append(Image.fromarray(np.asarray(screen)).quantize())
                obs, reward, terminated, truncated, _ = env.step(actions)
            scores += reward.cpu().numpy()
            ended = (terminated | truncated).cpu().numpy()
            counted = ended & (owed > 0)
            result.returns.extend(scores[counted].tolist())
            owed -= counted
            scores[ended] = 0
            filming = filming and not ended[0]
    finally:
        policy.train(was_training)
    return result
