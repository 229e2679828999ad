"""Evaluations that a GPU plays while it goes on training."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from envs.bridge._carrying import write_wrappers
from envs.protocol import DeviceEnv
from rl.device.seeds import generators_seeded
from rl.evaluation.play import Evaluation, Play
from rl.evaluation.protocol import play_as_configured
from rl.networks.acting import Policy
from rl.training.building import build_policy
from rl.training.trainer import Trainer

# An Atari game lasts at most 27,000 steps. In that time 128 envs train for 3.5 million, so with an evaluation every
# million, this many at once never hold training up.
MOST_AT_ONCE = 4


class _Started(NamedTuple):
    steps: int  # Of training, when the weights were copied.
    policy: Policy
    play: Play


class BackgroundEvaluations:
    """Each evaluation plays a copy of the policy in envs of its own, one vector step for each of training's.

    make_env: gives one more env like `env`. Without it, an evaluation must end before the next begins.
    on_result: is called with the step of training and the result, in the order in which they began.
    """

    def __init__(
        self,
        trainer: Trainer,
        env: DeviceEnv,
        make_env: Callable[[], DeviceEnv] | None,
        on_result: Callable[[int, Evaluation], None],
    ) -> None:
        self._trainer, self._make_env, self._on_result = trainer, make_env, on_result
        self._idle_envs, self._idle_policies = [env], list[Policy]()
        self._started: deque[_Started] = deque()

    def begin(self, should_stop: Callable[[], bool]) -> None:
        """Start to evaluate the present weights. If too many are under way, first wait for the oldest."""
        trainer = self._trainer
        if not self._wait_until(MOST_AT_ONCE - 1 if self._make_env else 0, should_stop):
            return
        with generators_seeded(trainer.config.seed, trainer.device):
            env = self._make_env() if self._make_env and not self._idle_envs else self._idle_envs.pop()
            spaces = trainer.agent.context.spaces
            policy = self._idle_policies.pop() if self._idle_policies else build_policy(trainer.config, spaces).eval()
        policy.load_state_dict(trainer.policy.state_dict())
        write_wrappers(env, trainer.collector.learned_by_wrappers(), frozen=True)
        play = play_as_configured(trainer.config, policy, env, steps=trainer.steps)
        self._started.append(_Started(trainer.steps, policy, play))

    def keep_pace(self) -> None:
        """Call this after each iteration of training."""
        for steps, _, play in self._started:
            trained = (self._trainer.steps - steps) // self._trainer.collector.total_envs
            while play.result is None and play.steps < trained:
                play.advance()
        self._hand_in()

    def finish(self, should_stop: Callable[[], bool]) -> None:
        """Play all to their ends, unless told to stop."""
        self._wait_until(0, should_stop)

    def close(self) -> None:
        """Drop those that are under way."""
        while self._started:
            self._started.pop().play.abandon()

    def _wait_until(self, under_way: int, should_stop: Callable[[], bool]) -> bool:
        """Return True once at most so many are under way, or False if told to stop."""
        while len(self._started) > under_way:
            if should_stop():
                return False
            for _, _, play in self._started:
                if play.result is None:
                    play.advance()
            self._hand_in()
        return True

    def _hand_in(self) -> None:
        while self._started and (result := self._started[0].play.result):
            steps, policy, play = self._started.popleft()
            self._idle_envs.append(play.env)
            self._idle_policies.append(policy)
            play.env.raise_if_faulted()
            self._on_result(steps, result)
