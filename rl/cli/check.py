"""`resident-check`: does this machine's GPU give the right results, and how fast?"""

import functools
import importlib.metadata
import platform
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from envs.atari import AtariEnv, BuildError
from envs.atari._parity import compare
from envs.atari.runtime import cubins, translations, tuning
from envs.device.streams import Branches
from rl.cli.settings import load_config, parse_overrides
from rl.device.graph import EAGER_CALLS
from rl.errors import UserError
from rl.evaluation.play import Play
from rl.runs.wiring import build_trainer, set_up_device, thread_count
from rl.training.trainer import Trainer

_HELP = """\
usage: resident-check [device=cuda|cuda:N|cpu] [threads=N]

Compare the emulator with ALE and captured training with eager training, look for hidden waits for the device, measure
speed, and print a report to paste into a bug report. The exit status is 1 if a check fails."""

_AGENTS = ("dqn", "rainbow", "a2c")
_VARIANTS = ("rainbow learner.overlap=true", "rainbow env.game=[pong,seaquest]")
_FOR_A_GPU = ("rainbow recipe=gpu", "rainbow recipe=gpu learner.overlap=false", "a2c recipe=gpu", "rainbow recipe=card")
_ITERATIONS = 4
_LEAST_SECONDS = 0.5  # Of a timing.
_GAME_OF_EACH_CARTRIDGE = (
    *("pong", "seaquest", "ms_pacman", "elevator_action", "road_runner"),
    *("klax", "montezuma_revenge", "robotank", "pitfall2"),
)
# Each of these takes a build.
_TRANSLATED_GAMES = ("pong", "seaquest", "montezuma_revenge")
_BATCH_SIZES = (64, 256, 1024, 4096, 16_384, 65_536)
_LARGEST_ON_CPU = 1024
_PEAK_BYTES_PER_ENV = 230_000
# No larger batch is begun after this many seconds, so that a slow card also ends within minutes.
_LAST_START = 300


def main(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
        return
    if unknown := set(parse_overrides(arguments)) - {"device", "threads"}:
        raise UserError(f"resident-check takes only device= and threads=, not {min(unknown)}=.")
    if not Check(["device=cuda", *arguments]).run():
        sys.exit("error: a check failed. Please report it, with the text above.")


class Check:
    """Each check yields the lines of its findings, and raises if it fails."""

    def __init__(self, arguments: Sequence[str]) -> None:
        config = load_config(arguments)
        self._arguments, self._began = arguments, time.perf_counter()
        self._device, self._threads = set_up_device(config), thread_count(config)
        self._on_gpu = self._device.type == "cuda"

    def run(self) -> bool:
        checks: list[tuple[str, Callable[[], Iterator[str]], bool]] = [
            ("Machine", self._machine, True),
            ("The emulator against ALE", self._frames, True),
            ("A batch's observations against ALE's, in each kernel shape", self._observations, True),
            ("Captured against eager training", self._capture, self._on_gpu),
            ("Training without waiting for the device", self._no_sync, self._on_gpu),
            ("Training speed on Pong", self._training_speed, True),
            ("Several games and several runs at once", self._many, True),
            ("Emulator speed on Pong", self._emulator_speed, True),
        ]
        failures = 0
        for title, check, applies in checks:
            print(f"\n{title}", flush=True)
            try:
                for line in check() if applies else ["skipped: it needs a GPU"]:
                    print(f"  {line}", flush=True)
            except BuildError as error:
                raise UserError(str(error)) from error
            except Exception:
                failures += 1
                print(f"  FAILED\n{traceback.format_exc()}", flush=True)
        print(f"\n{failures or 'No'} check(s) failed on {self._device}, in {self._elapsed():.0f} s.")
        return not failures

    def _machine(self) -> Iterator[str]:
        yield f"{platform.platform()}, Python {platform.python_version()}, {self._threads} thread(s)"
        yield ", ".join(map(_version, ("resident-rl", "torch", "gymnasium", "ale-py", "cuda-bindings")))
        if self._on_gpu:
            card = torch.cuda.get_device_properties(self._device)
            yield f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 1e9:.0f} GB"
            yield f"CUDA {torch.version.cuda} in torch, NVRTC {'.'.join(map(str, cubins.version()))}"

    def _frames(self) -> Iterator[str]:
        for game in _GAME_OF_EACH_CARTRIDGE:
            compare(game, 200, device=self._device, num_threads=1)
        yield "ok, interpreted: RAM, screen, reward, lives and game over on 200 frames of each cartridge type"
        for game in _TRANSLATED_GAMES:
            compare(game, 200, device=self._device, translate=True, num_threads=1)
        yield f"ok, translated: the same for {', '.join(_TRANSLATED_GAMES)}"

    def _observations(self) -> Iterator[str]:
        game, count = "seaquest", 33
        plan = np.random.default_rng(0).integers(18, size=(60, count))
        theirs = AtariVectorEnv(game, count, noop_max=0, use_fire_reset=False, num_threads=self._threads)
        theirs.reset(seed=0)
        expected = [theirs.step(actions)[0][:, -1] for actions in plan]
        theirs.close()
        for shape in (tuning.TRANSLATED, *(tuning.WIDTHS if self._on_gpu else [1])):
            engine = {"translate": shape == tuning.TRANSLATED, "consoles_per_warp": shape or 1}
            ours = self._env(game, count, repeat_prob=0, max_noop_steps=0, exact_resets=True, **engine)
            if ours.translated != engine["translate"]:
                raise RuntimeError(f"{game} could not be translated; the warning above says why.")
            ours.reset(seed=0)
            for step, actions in enumerate(plan):
                found = ours.step(torch.from_numpy(actions).to(self._device)).obs[:, -1].cpu()
                np.testing.assert_array_equal(found, expected[step], f"{self._name(shape)}, at step {step}")
            yield f"ok, {self._name(shape)}: {count} envs for {len(plan)} steps"

    def _capture(self) -> Iterator[str]:
        for agent in _AGENTS + _VARIANTS:
            results = []
            for graph in (True, False):
                trainer = self._trainer(agent, f"learner.cuda_graph={graph}", "learner.deterministic=true")
                for _ in range(10):
                    trainer.iterate()
                if trainer.captured != graph:
                    raise RuntimeError(f"The iteration of {agent} was not captured.")
                trainer.report()
                results.append((trainer.weights(), trainer.env.state_dict()))
            torch.testing.assert_close(*results)
            yield f"ok: {agent} reaches the same weights and emulator state"

    def _no_sync(self) -> Iterator[str]:
        for agent in _AGENTS + _VARIANTS:
            # Eagerly, because a replay runs none of the Python that could wait.
            trainer = self._trainer(agent, "learner.cuda_graph=false")
            torch.cuda.set_sync_debug_mode("error")
            try:
                for _ in range(5):
                    trainer.iterate()
            finally:
                torch.cuda.set_sync_debug_mode("default")
            trainer.report()
            yield f"ok: {agent}"

    def _training_speed(self) -> Iterator[str]:
        for agent in (*_AGENTS, *_VARIANTS[:1], *_FOR_A_GPU * self._on_gpu):
            trainer = self._trainer(agent)
            rate = self._calls_per_second(trainer.iterate) * trainer.steps_per_iteration
            trainer.report()
            yield f"{agent}, {trainer.env.num_envs} envs: {rate:,.0f} steps/s" + ", captured" * trainer.captured

    def _many(self) -> Iterator[str]:
        games, count = _TRANSLATED_GAMES, 128 if self._on_gpu else 8
        together = self._frames_per_second(self._env(list(games), count * len(games), translate=True))
        alone = statistics.harmonic_mean(
            [self._frames_per_second(self._env(game, count, translate=True)) for game in games]
        )
        yield f"{len(games)} games in a batch: {together:,.0f} frames/s; in turn: {alone:,.0f}"

        began = self._elapsed()
        self._env("breakout", 1, translate=False)
        yield f"Making an env, with its pool of starts: {self._elapsed() - began:.2f} s"

        agent = "rainbow recipe=card" if self._on_gpu else "a2c"
        trainers = [self._trainer(agent, f"seed={seed}") for seed in range(5 if self._on_gpu else 2)]
        streams = Branches(self._device, len(trainers))

        def iterate_all() -> None:
            streams.run([functools.partial(_iterate_often, trainer) for trainer in trainers])

        rate = self._calls_per_second(iterate_all) * _ITERATIONS * sum(each.steps_per_iteration for each in trainers)
        yield f"{len(trainers)} runs of {agent} together: {rate:,.0f} steps/s in all"

        env = self._env("pong", count, max_episode_frames=400)
        config = load_config([*self._arguments, f"eval.episodes={count}", "eval.epsilon=0.01"])
        began = self._elapsed()
        Play(config, trainers[0].policy, env).finish()
        yield f"Evaluating {count} games of 400 frames: {self._elapsed() - began:.2f} s"

    def _emulator_speed(self) -> Iterator[str]:
        for count in _BATCH_SIZES:
            if self._on_gpu:
                torch.cuda.empty_cache()
            elif count > _LARGEST_ON_CPU:
                return
            if self._on_gpu and count * _PEAK_BYTES_PER_ENV > torch.cuda.mem_get_info(self._device)[0]:
                yield f"{count:,} envs: skipped, for lack of memory"
            elif self._elapsed() > _LAST_START:
                yield f"{count:,} envs: skipped, for lack of time"
            else:
                yield from self._time_batch(count)

    def _time_batch(self, count: int) -> Iterator[str]:
        # On a GPU the env takes the fastest shape, and all are then timed without the observations.
        for translate in [True] if self._on_gpu else [True, False]:
            env = self._env("pong", count, translate=translate)
            yield f"{count:,} envs: {self._frames_per_second(env):,.0f} frames/s, {self._name(_shape_of(env))}"
        if self._on_gpu:
            setup, pool = env._setup, env._pool
            del env
            seconds = tuning.time_shapes(setup, count, pool, translations.find(setup, self._device))
            for shape, each in seconds.items():
                yield f"  without observations, {self._name(shape)}: {count / each:,.0f} frames/s"

    def _frames_per_second(self, env: AtariEnv) -> float:
        env.reset(seed=0)
        # Consoles that have just started run in lockstep, which would flatter a GPU.
        for _ in range(25 if self._on_gpu else 1):
            env.step(env.sample_actions())
        return self._calls_per_second(lambda: env.step(env.sample_actions())) * env.num_envs * env.frameskip

    def _name(self, shape: int) -> str:
        if shape == tuning.TRANSLATED:
            return "translated"
        return f"interpreted, {shape} to a warp" if self._on_gpu else "interpreted"

    def _env(self, game: Any, count: int, **settings: Any) -> AtariEnv:
        return AtariEnv(game, count, self._device, num_threads=self._threads, **settings)

    def _trainer(self, agent: str, *overrides: str) -> Trainer:
        """Return a trainer with a short warm-up behind it, and its graph if it has one. `agent` may have settings."""
        short = ["agent.warmup_steps=160"] if "a2c" in agent else ["replay.capacity=8192", "replay.min_size=320"]
        trainer = build_trainer(
            load_config([*self._arguments, "recipe=none", *f"agent={agent}".split(), *short, *overrides])
        )
        while not trainer.learning:
            trainer.iterate()
        for _ in range(EAGER_CALLS + 1):
            trainer.iterate()
        return trainer

    def _calls_per_second(self, function: Callable[[], object]) -> float:
        """Time ever longer runs, waiting for the device only around each."""
        calls = 1
        while True:
            began = self._elapsed()
            for _ in range(calls):
                function()
            if (seconds := self._elapsed() - began) > _LEAST_SECONDS:
                return calls / seconds
            calls *= 2

    def _elapsed(self) -> float:
        if self._on_gpu:
            torch.cuda.synchronize(self._device)
        return time.perf_counter() - self._began


def _iterate_often(trainer: Trainer) -> None:
    for _ in range(_ITERATIONS):
        trainer.iterate()


def _shape_of(env: AtariEnv) -> int:
    return tuning.TRANSLATED if env.translated else env._consoles.width


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} not installed"
