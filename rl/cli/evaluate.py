"""`resident-eval`."""

import argparse
import dataclasses
import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import torch
from gymnasium.vector import VectorEnv

from rl.checks.ale import RealAle
from rl.cli.settings import parse_overrides
from rl.config.env_sections import AtariConfig, CartPoleConfig
from rl.config.sections import Config
from rl.errors import UserError
from rl.evaluation.play import Evaluation, Play
from rl.evaluation.protocol import protocol_of
from rl.files import put_aside
from rl.loggers.base import encode_gif
from rl.report.scores import human_normalized
from rl.runs.export import export_policy
from rl.runs.policy import load_policy
from rl.runs.run_dir import RunDir
from rl.runs.saved_config import load_saved_config
from rl.runs.wiring import explaining_out_of_memory, make_eval_env, set_up_device, task_name, thread_count

# The settings and sections that a trained policy does not depend on.
_FREE = (
    "seed",
    "device",
    "threads",
    "eval.episodes",
    "eval.num_envs",
    "eval.epsilon",
    "eval.noise",
    "eval.clip_steps",
    "eval.max_episode_steps",
    "eval.every_steps",
    "learner.cuda_graph",
    "agent.search_path",
    "agent.action_masks",
    "env.repeat_prob",
    "env.max_noop_steps",
    "env.max_episode_frames",
    "env.max_episode_steps",
    "env.mode",
    "env.difficulty",
    "env.exact_resets",
    "env.fire_reset",
    "env.consoles_per_warp",
    "env.translate",
    "env.device",
    "env.vectorization",
    "env.id",
    "env.factory",
    "env.kwargs",
    "env.wrappers",
)
_DEFAULT_EPISODES = 10

_log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    config = _configure(options)
    steps = 0 if "eval.epsilon" in config.typed else RunDir(options.run_dir).saved_steps()
    with explaining_out_of_memory():
        device = set_up_device(config)
        with closing(_make_env(config, device, in_ale=options.ale)) as env:
            if options.export:
                export_policy(load_policy(options.run_dir, env), env, options.export)
                print(f"Wrote {options.export}")
                return
            result = Play(config, load_policy(options.run_dir, env), env, step=steps).finish()
            protocol = protocol_of(config, env)
    task = task_name(config)
    print(f"{config.agent.name} on {task}{' in ale-py' if options.ale else ''}, on device {device}")
    print(f"Protocol: {protocol}; {config.eval.acting_at(steps)}")
    for game, own in result.tasks.items() or [(task, result)]:
        print(f"Score{f' on {game}' * bool(result.tasks)}: {own}")
        if isinstance(config.env, AtariConfig):
            share = human_normalized(game, own.mean)
            print(f"Human-normalised score: {'no published reference' if share is None else f'{share:.1%}'}")
    _write_pictures(result, options.video, options.frames)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("resident-eval", description="Score the policy that a run saved.")
    parser.add_argument("run_dir", type=Path, help="the directory that training wrote")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="any that the policy does not depend on, such as eval.episodes=30 or env.mode=1",
    )
    parser.add_argument("--video", type=Path, metavar="FILE.gif", help="write the first episode as an animation")
    parser.add_argument("--frames", type=Path, metavar="DIR", help="write the first episode as one PNG a step")
    parser.add_argument("--export", type=Path, metavar="FILE", help="write the policy as .onnx or .pt2, and play none")
    parser.add_argument("--ale", action="store_true", help="play in ale-py's emulator instead, as a cross-check")
    return parser


def _configure(options: argparse.Namespace) -> Config:
    overrides = {"device": "auto"} | parse_overrides(options.overrides)
    for key, other in (("env.id", "env.factory"), ("env.factory", "env.id")):
        if overrides.get(key):
            overrides.setdefault(other, None)
    config = load_saved_config(RunDir(options.run_dir), overrides, free=_FREE)
    films = options.video or options.frames
    unused = {"eval.every_steps": "this evaluates once"} | (
        {} if films else {"eval.clip_steps": "give --video or --frames"}
    )
    for key in unused.keys() & overrides.keys():
        _log.warning("%s has no effect: %s.", key, unused[key])
    if options.ale and not isinstance(config.env, AtariConfig):
        raise UserError(f"--ale is for Atari runs, and this is a run of {config.env.name}.")
    if films and isinstance(config.env, CartPoleConfig):
        raise UserError("--video and --frames are for Atari runs and Gymnasium envs. env=cartpole draws nothing.")
    if options.export and (films or options.ale):
        raise UserError("--export plays no game. Use it without --video, --frames and --ale.")
    if films and options.ale:
        raise UserError("ale-py's vector env does not render. Use --video and --frames without --ale.")
    if overrides.get("eval.episodes") == 0 or (films and overrides.get("eval.clip_steps") == 0):
        raise UserError("eval.episodes=0 leaves nothing to score, and eval.clip_steps=0 nothing to film. Raise it.")
    if options.video and (options.video.suffix.lower() != ".gif" or not options.video.parent.is_dir()):
        raise UserError(f"--video {options.video} must name a .gif file in a directory that exists.")
    if options.frames and options.frames.exists() and (options.frames.is_file() or any(options.frames.iterdir())):
        raise UserError(f"--frames {options.frames} is in use. Name a new or empty directory.")
    # Unlike TensorBoard's clip, a film that was asked for is of the whole episode unless a length is given.
    clip_steps = 0 if not films else config.eval.clip_steps if "eval.clip_steps" in overrides else 2**62
    settings = dataclasses.replace(
        config.eval, episodes=config.eval.episodes or _DEFAULT_EPISODES, clip_steps=clip_steps
    )
    return dataclasses.replace(config, eval=settings)


def _make_env(config: Config, device: torch.device, *, in_ale: bool) -> VectorEnv:
    if in_ale and isinstance(config.env, AtariConfig):
        num_envs = min(config.eval.num_envs, config.eval.episodes)
        return RealAle(config.env, device, num_envs=num_envs, threads=thread_count(config))
    return make_eval_env(config, device)


def _write_pictures(result: Evaluation, video: Path | None, frames: Path | None) -> None:
    if (video or frames) and not result.clip:
        raise UserError("The env drew nothing. It needs to support render_mode=rgb_array.")
    if video and video.exists():
        print(f"The earlier {video} is now {put_aside(video)}")
    if video:
        video.write_bytes(encode_gif(result.clip))
        print(f"Wrote {len(result.clip)} steps to {video}")
    if frames:
        frames.mkdir(parents=True, exist_ok=True)
        for step, image in enumerate(result.clip):
            image.save(frames / f"{step:06d}.png")
        print(f"Wrote {len(result.clip)} frames to {frames}")
