"""Evaluations under a few settings of `eval`."""

from rl.config.loading import load_config
from rl.evaluation.play import Play


def start_play(policy, env, *overrides, **settings):
    settings = {"epsilon": 0, "clip_steps": 0} | settings
    return Play(load_config([*overrides, *(f"eval.{key}={value}" for key, value in settings.items())]), policy, env)


def evaluate(policy, env, *overrides, **settings):
    return start_play(policy, env, *overrides, **settings).finish()
