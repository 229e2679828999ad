"""Run directories for reports, written without training."""

import csv
import dataclasses
from contextlib import closing
from functools import cache

from rl.config.loading import load_config
from rl.loggers.tensorboard import TensorBoardLogger
from rl.runs.run_dir import RunDir


@cache
def config_of(*overrides):
    return load_config(overrides)


def write_run(sweep, game, seed, score, *overrides, name=None, steps=9):
    """score: the final one, or None for a run that has not finished."""
    config = dataclasses.replace(config_of(*overrides), seed=seed)
    if config.env.name == "atari":
        played = {"game": game.split("+"), "full_action_space": True} if "+" in game else {"game": game}
        config = dataclasses.replace(config, env=dataclasses.replace(config.env, **played))
    directory = RunDir(sweep / (name or f"{game}{seed}{len(overrides)}"))
    directory.path.mkdir(parents=True)
    directory.write_config(config)
    if score is not None:
        protocol = config.env.protocol
        directory.write_summary({"task": game, "steps": steps, "eval_return": score, "eval_protocol": protocol})
    return directory


def log(directory, points, *, start=0):
    """points: the scalars of each step."""
    with closing(TensorBoardLogger(directory.path, step=start)) as board:
        for step, scalars in points.items():
            board.add_scalars(scalars, step)


def log_evaluations(directory, scores, *, start=0):
    log(directory, {step: {"eval/return": score} for step, score in scores.items()}, start=start)


def table(sweep, name):
    with (sweep / f"report/{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def numbers(rows, *columns):
    return [[float(row[column]) for column in columns] for row in rows]
