"""From a config to a device, envs and a trainer."""

import dataclasses
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from envs.atari import AtariEnv, BuildError
from envs.cartpole import CartPoleEnv
from envs.protocol import DeviceEnv
from rl.config import AtariConfig, Config
from rl.errors import UserError
from rl.memory import reuse_freed_host_memory
from rl.trainer import Trainer


def build_trainer(config: Config) -> Trainer:
    """Set up the process and return a trainer at step 0. Nothing is written."""
    return Trainer(config, make_env(config, set_up_device(config), num_envs=config.env.num_envs))


def set_up_device(config: Config) -> torch.device:
    """Choose the device, and apply the settings that hold for the whole process."""
    # Before any worker thread starts, since each inherits this. Arithmetic on denormals is many times slower.
    torch.set_flush_denormal(True)
    torch.set_num_threads(thread_count(config))
    reuse_freed_host_memory()
    if config.device == "cpu" or (config.device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index, count = int(config.device.partition(":")[2] or 0), torch.cuda.device_count()
    if not torch.cuda.is_available():
        cause = "torch finds no GPU (check nvidia-smi)" if torch.version.cuda else "this torch is built without CUDA"
        raise UserError(f"device={config.device} is absent: {cause}. Put that right, or use device=cpu.")
    if index >= count:
        raise UserError(f"device={config.device} is absent: torch finds {count} GPU(s), numbered from cuda:0.")
    torch.cuda.set_device(index)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = config.learner.tf32
    # Adam advises against `capturable` whenever it runs outside a graph, as it must before capture.
    warnings.filterwarnings("ignore", message="This instance was constructed with capturable=True")
    return torch.device("cuda", index)


def thread_count(config: Config) -> int:
    """Return `threads`, or else the cores that this process may use, as far as OMP_NUM_THREADS allows."""
    cores, limit = len(os.sched_getaffinity(0)), os.environ.get("OMP_NUM_THREADS", "")
    return config.threads or (min(cores, int(limit) or cores) if limit.isdecimal() else cores)


def make_env(config: Config, device: torch.device, *, num_envs: int, for_evaluation: bool = False) -> DeviceEnv:
    if not isinstance(config.env, AtariConfig):
        return CartPoleEnv(num_envs, device, config.env.max_episode_steps)
    options: dict[str, Any] = dataclasses.asdict(config.env) | {"num_envs": num_envs}
    del options["name"]
    if for_evaluation:
        # A scored episode is a whole one.
        options |= {"warmup_steps": 0, "render_mode": "rgb_array" if config.eval.clip_steps else None}
    try:
        return AtariEnv(**options, device=device, num_threads=thread_count(config))
    except ValueError as error:
        raise UserError(f"env: {error}") from error
    except BuildError as error:
        raise UserError(str(error)) from error


def make_eval_env(config: Config, device: torch.device) -> DeviceEnv:
    return make_env(config, device, num_envs=min(config.eval.num_envs, config.eval.episodes), for_evaluation=True)


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # The driver, cuBLAS and the CPU allocator report it as plain errors.
        signs = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and not any(
            sign in str(error) for sign in signs
        ):
            raise
        first_line = str(error).partition("\n")[0]
        raise UserError(
            "The device ran out of memory. Lower replay.capacity, env.num_envs or agent.batch_size, "
            f"or stop other programs that use it. The cause: {first_line}"
        ) from error
