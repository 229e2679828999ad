"""What the runs of a report found."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rl.config.env_sections import AtariConfig
from rl.config.schema import parse
from rl.config.sections import EvalConfig
from rl.errors import UserError
from rl.report.methods import Naming, describe, in_order, methods_of, name_runs
from rl.report.scores import RANDOM_AND_HUMAN
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir


@dataclass(frozen=True)
class Result:
    directory: RunDir
    name: str  # Of the run.
    method: str
    game: str
    seed: int
    steps: int
    score: float
    protocol: str
    truncated: int | None  # How many of its games a limit cut short, if it is known.
    success_rate: float | None
    tag_suffix: str = ""  # Of its curves, if the run played other games too.


@dataclass(frozen=True)
class Results:
    finished: list[Result]
    left_out: dict[str, str]  # Why, by the run's name.
    methods: dict[str, str]  # In the order of the report, each with all the settings that tell it from the others.

    def grouped(self) -> dict[str, dict[str, list[Result]]]:
        """Return the results by method and then by game."""
        groups: dict[str, dict[str, list[Result]]] = {method: defaultdict(list) for method in self.methods}
        for result in sorted(self.finished, key=lambda result: (result.game, result.seed)):
            groups[result.method][result.game].append(result)
        return {method: dict(games) for method, games in groups.items()}

    def only(self, runs: list[Result]) -> "Results":
        kept = {run.method for run in runs}
        return Results(runs, self.left_out, {name: text for name, text in self.methods.items() if name in kept})

    @property
    def games(self) -> list[str]:
        return sorted({run.game for run in self.finished})

    @property
    def has_human_scores(self) -> bool:
        return any(run.game in RANDOM_AND_HUMAN for run in self.finished)

    def comparable(self) -> "Results":
        """Return the runs whose scores share a scale: those with a human score, or all if they are of one game."""
        if len(self.games) == 1:
            return self
        return self.only([run for run in self.finished if run.game in RANDOM_AND_HUMAN])


def read_results(paths: Sequence[Path], namings: Sequence[Naming] = ()) -> Results:
    """paths: of sweeps, of runs, or of any directory that holds runs. A run that two of them lead to counts once."""
    directories: dict[Path, RunDir] = {}
    sources: dict[Path, set[Path]] = defaultdict(set)
    for path in paths:
        for directory in _runs_in(path):
            directories.setdefault(directory.path.resolve(), directory)
            sources[directory.path.resolve()].add(path.resolve())
    runs = []
    left_out = _sweeps_within(paths)
    for directory in directories.values():
        name = str(directory.path) if len(paths) > 1 else directory.path.absolute().name
        try:
            summary = directory.read_summary()
            if reason := _why_unscored(directory, summary):
                left_out[name] = reason
            else:
                runs.append((directory, name, directory.read_config(), summary))
        except UserError as error:
            left_out[name] = str(error)
    if not runs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in left_out.items())
        raise UserError(f"No run in {' or '.join(map(str, paths))} has a final score yet.{reasons}")
    methods = methods_of([(settings, summary) for _, _, settings, summary in runs])
    names = name_runs(methods, [sources[directory.path.resolve()] for directory, *_ in runs], namings)
    finished = [each for run, name in zip(runs, names, strict=True) for each in _results(*run, name)]
    _require_each_once(finished)
    settings = dict(zip(names, describe(methods, in_full=True), strict=True))
    return Results(finished, left_out, {name: settings[name] for name in in_order(set(names), namings)})


def _runs_in(path: Path) -> list[RunDir]:
    runs = SweepDir(path).runs()
    itself = RunDir(path)
    if itself.summary.exists() or (itself.config.exists() and not runs):
        runs.append(itself)
    if not runs:
        sweeps = "".join(f"\n  {name}" for name in _sweeps_within([path]))
        remedy = f"Give the sweeps in it:{sweeps}" if sweeps else "Give the directory that a run or a sweep printed."
        raise UserError(f"{path} holds no runs. {remedy}")
    return runs


def _sweeps_within(paths: Sequence[Path]) -> dict[str, str]:
    """Return those that were not given themselves, as left out."""
    given = {path.resolve() for path in paths}
    sweeps = sorted(manifest.parent for path in paths for manifest in path.glob("*/sweep.json"))
    reason = "a sweep of its own. To include it, give its directory too"
    return {str(sweep): reason for sweep in sweeps if sweep.resolve() not in given}


def _why_unscored(directory: RunDir, summary: dict[str, Any]) -> str | None:
    if summary:
        if (score := summary["eval_return"]) is None:
            return "not evaluated"
        return None if math.isfinite(score) else f"its score is {score}"
    if cause := directory.read_failure():
        return f"failed: {cause}"
    return "unfinished" if directory.config.exists() else "missing"


def _results(
    directory: RunDir, name: str, settings: dict[str, Any], summary: dict[str, Any], method: str
) -> list[Result]:
    """Return one for each game that the run played."""
    protocol = summary["eval_protocol"]
    if settings["env"]["name"] == "atari" and "eval_truncated" not in summary:
        protocol = parse(AtariConfig, settings["env"]).protocol  # Earlier formats left out the mode, among others.
    whole = Result(
        directory=directory,
        name=name,
        method=method,
        game=summary["task"],
        seed=settings["seed"],
        steps=summary["steps"],
        score=summary["eval_return"],
        protocol=f"{protocol}; {parse(EvalConfig, settings['eval']).acting_at(summary['steps'])}",
        truncated=summary.get("eval_truncated"),
        success_rate=summary.get("eval_success_rate"),
    )
    return [
        replace(whole, game=game, score=own["eval_return"], truncated=own["eval_truncated"], tag_suffix=f"/{game}")
        for game, own in summary.get("games", {}).items()
    ] or [whole]


def _require_each_once(results: list[Result]) -> None:
    seen: dict[tuple[str, str, int], Result] = {}
    for result in results:
        if (first := seen.setdefault((result.method, result.game, result.seed), result)) is not result:
            raise UserError(
                f"{first.directory.path} and {result.directory.path} have the same settings and seed, so they would "
                "count one run twice. Move one of them away. If their code differed, give the directories apart, "
                "and call one something else with --name NAME DIR."
            )
