"""What the runs of a sweep found."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from rl.config.identity import essential, is_within
from rl.config.schema import parse
from rl.config.sections import AtariConfig
from rl.errors import UserError
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir

# Runs that differ only in these and in bookkeeping are of one method.
_NOT_METHOD = ("seed", "env.game", "env.id", "env.factory")


@dataclass(frozen=True)
class Result:
    directory: RunDir
    method: str
    game: str
    seed: int
    steps: int
    score: float
    protocol: str
    truncated: int | None  # How many of its games a limit cut short, if it is known.
    success_rate: float | None
    tag: str = "episode/return"  # Of its training scores.


@dataclass(frozen=True)
class Results:
    finished: list[Result]
    left_out: dict[str, str]  # Why, by the run's name.

    def grouped(self) -> dict[str, dict[str, list[Result]]]:
        """Return the results by method and then by game."""
        groups: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
        for result in sorted(self.finished, key=lambda result: (result.method, result.game, result.seed)):
            groups[result.method][result.game].append(result)
        return {method: dict(games) for method, games in groups.items()}


def read_results(sweep: SweepDir) -> Results:
    if not (directories := sweep.runs()):
        raise UserError(f"{sweep.path} holds no runs. Give the directory that the sweep printed when it started.")
    runs, left_out = [], {}
    for directory in directories:
        try:
            summary = directory.read_summary()
            if reason := _why_unscored(directory, summary):
                left_out[directory.path.name] = reason
            else:
                runs.append((directory, directory.read_config(), summary))
        except UserError as error:
            left_out[directory.path.name] = str(error)
    if not runs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in left_out.items())
        raise UserError(f"No run in {sweep.path} has a final score yet.{reasons}")
    methods = _name_methods([essential(settings) for _, settings, _ in runs])
    finished = [each for run, method in zip(runs, methods, strict=True) for each in _results(*run, method)]
    seen: dict[tuple[str, str, int], Result] = {}
    for result in finished:
        if (first := seen.setdefault((result.method, result.game, result.seed), result)) is not result:
            raise UserError(
                f"{first.directory.path} and {result.directory.path} have the same settings and seed, so they would "
                "count one run twice. Move one of them away."
            )
    return Results(finished, left_out)


def _why_unscored(directory: RunDir, summary: dict[str, Any]) -> str | None:
    if summary:
        return "not evaluated" if summary["eval_return"] is None else None
    if cause := directory.read_failure():
        return f"failed: {cause}"
    return "unfinished" if directory.config.exists() else "missing"


def _results(directory: RunDir, settings: dict[str, Any], summary: dict[str, Any], method: str) -> list[Result]:
    """Return one for each game that the run played."""
    protocol = summary["eval_protocol"]
    if settings["env"]["name"] == "atari" and "eval_truncated" not in summary:
        protocol = parse(AtariConfig, settings["env"]).protocol  # Earlier formats left out the mode, among others.
    whole = Result(
        directory=directory,
        method=method,
        game=summary["task"],
        seed=settings["seed"],
        steps=summary["steps"],
        score=summary["eval_return"],
        protocol=f"{protocol}; epsilon {settings['eval']['epsilon']:g}",
        truncated=summary.get("eval_truncated"),
        success_rate=summary.get("eval_success_rate"),
    )
    method = f"{method} on {whole.game}"
    return [
        replace(
            whole,
            method=method,
            game=game,
            score=own["eval_return"],
            truncated=own["eval_truncated"],
            tag=f"{whole.tag}/{game}",
        )
        for game, own in summary.get("games", {}).items()
    ] or [whole]


def _name_methods(runs: list[dict[str, Any]]) -> list[str]:
    """Name each run by its agent, and by the settings in which that agent's runs differ."""
    methods = [{key: value for key, value in run.items() if not is_within(key, _NOT_METHOD)} for run in runs]
    distinct = {repr(method): method for method in methods}
    names = {text: _name_method(method, list(distinct.values())) for text, method in distinct.items()}
    return [names[repr(method)] for method in methods]


def _name_method(own: dict[str, Any], methods: list[dict[str, Any]]) -> str:
    def differing(others: list[dict[str, Any]]) -> list[str]:
        return [key for key in own if any(key not in other or other[key] != own[key] for other in others)]

    peers = [other for other in methods if other["agent.name"] == own["agent.name"]]
    # A group's name stands for the many values that it sets, as long as it alone tells the methods apart.
    groups = [key for key in differing(peers) if key in ("recipe", "network.name")]
    alike = [other for other in peers if all(other[key] == own[key] for key in groups)]
    return " ".join([own["agent.name"], *(f"{key}={own[key]}" for key in groups + differing(alike))])
