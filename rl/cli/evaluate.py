"""`resident-eval`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rl.checks.ale import RealAle
from rl.config.arguments import parse_overrides
from rl.config.env_sections import AtariConfig
from rl.errors import UserError
from rl.report.scores import human_normalized
from rl.runs.evaluating import config_to_evaluate, evaluate_saved, export_saved, save_clip
from rl.runs.run_dir import RunDir
from rl.runs.wiring import explaining_out_of_memory, make_eval_env, task_name


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    directory, records = RunDir(options.run_dir), bool(options.video or options.frames)
    config = config_to_evaluate(directory, parse_overrides(options.overrides), records=records)
    with explaining_out_of_memory():
        if options.export:
            wrappers = export_saved(directory, config, options.export)
            print(f"Wrote {options.export}" + (f", for the env under {', '.join(wrappers)}" if wrappers else ""))
            return
        result, device, protocol = evaluate_saved(directory, config, RealAle if options.ale else make_eval_env)
    task = task_name(config)
    print(f"{config.agent.name} on {task}{' in ale-py' if options.ale else ''}, on device {device}")
    print(f"Protocol: {protocol}")
    for game, own in (result.tasks or {task: result}).items():
        print(f"Score on {game}: {own}" if result.tasks else f"Score: {own}")
        if isinstance(config.env, AtariConfig):
            share = human_normalized(game, own.mean)
            print(f"Human-normalised score: {'no published reference' if share is None else f'{share:.1%}'}")
    if records:
        print(*save_clip(result.clip, options.video, options.frames), sep="\n")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("resident-eval", description="Score the policy that a run saved.")
    parser.add_argument("run_dir", type=Path, help="the directory that training wrote")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as eval.episodes=30 or env.mode=1")
    parser.add_argument("--video", type=Path, metavar="FILE.gif", help="write the first episode as an animation")
    parser.add_argument("--frames", type=Path, metavar="DIR", help="write the first episode as one PNG a step")
    parser.add_argument("--export", type=Path, metavar="FILE", help="write the policy as .onnx or .pt2, and play none")
    parser.add_argument("--ale", action="store_true", help="play in ale-py's emulator instead, as a cross-check")
    options = parser.parse_intermixed_args(arguments)
    video, frames = options.video, options.frames
    if options.export and (video or frames or options.ale):
        raise UserError("--export plays no game. Use it without --video, --frames and --ale.")
    if options.ale and (video or frames):
        raise UserError("ale-py's vector env does not render. Use --video and --frames without --ale.")
    if video and (video.suffix.lower() != ".gif" or not video.parent.is_dir()):
        raise UserError(f"--video {video} must name a .gif file in a directory that exists.")
    if frames and frames.exists() and (frames.is_file() or any(frames.iterdir())):
        raise UserError(f"--frames {frames} is in use. Name a new or empty directory.")
    return options
