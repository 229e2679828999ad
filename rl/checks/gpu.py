"""Checks that a GPU gives the right results, and measures its speed."""

import functools
import importlib.metadata
import platform
import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from envs.atari import AtariEnv
from envs.atari._parity import compare
from envs.atari.runtime import translations, tuning
from envs.device.streams import Branches
from envs.native import nvrtc
from rl.config.sections import Config
from rl.device.graph import EAGER_CALLS
from rl.evaluation.play import Play
from rl.runs.wiring import build_trainer, set_up_device, thread_count
from rl.training.trainer import Trainer

_AGENTS = ("dqn", "rainbow", "a2c")
_VARIANTS = ("rainbow learner.overlap=true", "rainbow env.game=[pong,seaquest]")
_FOR_A_GPU = ("rainbow recipe=gpu", "rainbow recipe=gpu learner.overlap=false", "a2c recipe=gpu", "rainbow recipe=card")
_ITERATIONS = 4  # That a run queues in its turn, when several share the device.
_GAME_OF_EACH_CARTRIDGE = (
    *("pong", "seaquest", "ms_pacman", "elevator_action", "road_runner"),
    *("klax", "montezuma_revenge", "robotank", "pitfall2"),
)
# Each of these takes a build.
_TRANSLATED_GAMES = ("pong", "seaquest", "montezuma_revenge")
_BATCH_SIZES = (64, 256, 1024, 4096, 16_384, 65_536)
_LARGEST_ON_CPU = 1024
_PEAK_BYTES_PER_ENV = 230_000
# No larger batch is begun after this many seconds, so that a slow GPU also ends within minutes.
_LAST_START = 300


class GpuCheck:
    """configure: returns the config for a list of `key=value` settings, on the device to check."""

    def __init__(self, configure: Callable[[list[str]], Config]) -> None:
        config = configure([])
        self._configure, self._began = configure, time.perf_counter()
        self.device, self._threads = set_up_device(config), thread_count(config)
        self._on_gpu = self.device.type == "cuda"

    def sections(self) -> dict[str, Iterable[str]]:
        """Return each check by its title. It runs as its lines are read, and raises if it fails."""
        skipped = ["skipped: it needs a GPU"]
        return {
            "Machine": self._machine(),
            "The emulator against ALE": self._frames(),
            "A batch's observations against ALE's, in each kernel shape": self._observations(),
            "Captured against eager training": self._capture() if self._on_gpu else skipped,
            "Training without waiting for the device": self._no_sync() if self._on_gpu else skipped,
            "Training speed on Pong": self._training_speed(),
            "Several games and several runs at once": self._many(),
            "Emulator speed on Pong": self._emulator_speed(),
        }

    def elapsed(self) -> float:
        """Wait for the device, and return the seconds since the checks began."""
        if self._on_gpu:
            torch.cuda.synchronize(self.device)
        return time.perf_counter() - self._began

    def _machine(self) -> Iterator[str]:
        yield f"{platform.platform()}, Python {platform.python_version()}, {self._threads} thread(s)"
        yield ", ".join(map(_version, ("resident-rl", "torch", "gymnasium", "ale-py", "cuda-bindings")))
        if self._on_gpu:
            gpu = torch.cuda.get_device_properties(self.device)
            yield f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB"
            yield f"CUDA {torch.version.cuda} in torch, NVRTC {'.'.join(map(str, nvrtc.version()))}"

    def _frames(self) -> Iterator[str]:
        for game in _GAME_OF_EACH_CARTRIDGE:
            compare(game, 200, device=self.device, num_threads=1)
        yield "ok, interpreted: RAM, screen, reward, lives and game over on 200 frames of each cartridge type"
        for game in _TRANSLATED_GAMES:
            compare(game, 200, device=self.device, translate=True, num_threads=1)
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
                found = ours.step(torch.from_numpy(actions).to(self.device)).obs[:, -1].cpu()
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
        for agent in (*_AGENTS, _VARIANTS[0], *(_FOR_A_GPU if self._on_gpu else ())):
            trainer = self._trainer(agent)
            rate = self._calls_per_second(trainer.iterate) * trainer.steps_per_iteration
            trainer.report()
            yield f"{agent}, {trainer.env.num_envs} envs: {rate:,.0f} steps/s{', captured' if trainer.captured else ''}"

    def _many(self) -> Iterator[str]:
        games, count = _TRANSLATED_GAMES, 128 if self._on_gpu else 8
        together = self._frames_per_second(self._env(list(games), count * len(games), translate=True))
        alone = statistics.harmonic_mean(
            [self._frames_per_second(self._env(game, count, translate=True)) for game in games]
        )
        yield f"{len(games)} games in a batch: {together:,.0f} frames/s; in turn: {alone:,.0f}"

        began = self.elapsed()
        self._env("breakout", 1, translate=False)
        yield f"Making an env, with its pool of starts: {self.elapsed() - began:.2f} s"

        agent = "rainbow recipe=card" if self._on_gpu else "a2c"
        trainers = [self._trainer(agent, f"seed={seed}") for seed in range(5 if self._on_gpu else 2)]
        streams = Branches(self.device, len(trainers))

        def iterate_all() -> None:
            streams.run([functools.partial(_iterate_often, trainer) for trainer in trainers])

        rate = self._calls_per_second(iterate_all) * _ITERATIONS * sum(each.steps_per_iteration for each in trainers)
        yield f"{len(trainers)} runs of {agent} together: {rate:,.0f} steps/s in all"

        env = self._env("pong", count, max_episode_frames=400)
        config = self._configure([f"eval.episodes={count}", "eval.epsilon=0.01"])
        began = self.elapsed()
        Play(config, trainers[0].policy, env).finish()
        yield f"Evaluating {count} games of 400 frames: {self.elapsed() - began:.2f} s"

    def _emulator_speed(self) -> Iterator[str]:
        for count in _BATCH_SIZES:
            torch.cuda.empty_cache()
            if self.elapsed() > _LAST_START:
                yield f"{count:,} envs: skipped, for lack of time"
            elif not self._on_gpu:
                if count <= _LARGEST_ON_CPU:
                    yield from (self._speed_of(self._env("pong", count, translate=each)) for each in (True, False))
            elif count * _PEAK_BYTES_PER_ENV > torch.cuda.mem_get_info(self.device)[0]:
                yield f"{count:,} envs: skipped, for lack of memory"
            else:
                yield from self._time_shapes(count)

    def _time_shapes(self, count: int) -> Iterator[str]:
        """Time the env in the kernel shape that it chooses, and then every shape without the observations."""
        env = self._env("pong", count, translate=True)
        yield self._speed_of(env)
        setup, pool = env._engines[0].setup, env._engines[0].pool
        del env
        program = translations.Translation(setup.rom, self.device).find()
        for shape, seconds in tuning.time_shapes(setup, count, pool, program).items():
            yield f"  without observations, {self._name(shape)}: {count / seconds:,.0f} frames/s"

    def _speed_of(self, env: AtariEnv) -> str:
        shape = tuning.TRANSLATED if env.translated else env._engines[0].consoles.width
        return f"{env.num_envs:,} envs: {self._frames_per_second(env):,.0f} frames/s, {self._name(shape)}"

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
        return AtariEnv(game, count, self.device, num_threads=self._threads, **settings)

    def _trainer(self, agent: str, *overrides: str) -> Trainer:
        """Return a trainer that is past a short warm-up and any capture. agent: its name, and then any settings."""
        short = ["agent.warmup_steps=160"] if "a2c" in agent else ["replay.capacity=8192", "replay.min_size=320"]
        recipe = [] if "recipe=" in agent else ["recipe=none"]
        trainer = build_trainer(self._configure([*f"agent={agent}".split(), *recipe, *short, *overrides]))
        while not trainer.learning:
            trainer.iterate()
        for _ in range(EAGER_CALLS + 1):
            trainer.iterate()
        return trainer

    def _calls_per_second(self, function: Callable[[], object]) -> float:
        calls, seconds = timeit.Timer(function, timer=self.elapsed).autorange()
        return calls / seconds


def _iterate_often(trainer: Trainer) -> None:
    for _ in range(_ITERATIONS):
        trainer.iterate()


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} not installed"
