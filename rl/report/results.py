"""What the runs of a sweep found."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rl.config.schema import flatten
from rl.errors import UserError
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir

# Runs that differ only in these, or in their sections, are of one method.
_NOT_METHOD = (
    *("seed", "env.game", "env.id", "env.factory", "device", "threads", "env.device", "env.consoles_per_warp"),
    *(
        "env.translate",
        "agent.search_path",
        "log",
        "checkpoint",
        "distributed",
        "learner.cuda_graph",
        "eval.every_steps",
        "eval.clip_steps",
    ),
)


@dataclass(frozen=True)
class Result:
    directory: RunDir
    method: str
    game: str
    seed: int
    steps: int
    score: float


@dataclass(frozen=True)
class Results:
    finished: list[Result]
    left_out: dict[str, str]  # Why, by the run's name.
    protocol: str

    def grouped(self) -> dict[str, dict[str, list[Result]]]:
        """Return the results by method and then by game."""
        groups: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
        for result in sorted(self.finished, key=lambda result: (result.method, result.game, result.seed)):
            groups[result.method][result.game].append(result)
        return {method: dict(games) for method, games in groups.items()}


def read_results(sweep: SweepDir) -> Results:
    if not (directories := sweep.runs()):
        raise UserError(f"{sweep.path} holds no runs. Give the directory that the sweep printed when it started.")
    runs, left_out, protocols = [], {}, defaultdict(list)
    for directory in directories:
        summary, name = directory.read_summary(), directory.path.name
        if not directory.config.exists():
            left_out[name] = "missing"
        elif not summary:
            left_out[name] = "unfinished"
        elif summary["eval_return"] is None:
            left_out[name] = "not evaluated"
        else:
            runs.append((directory, flatten(directory.read_config()), summary))
            protocols[summary["eval_protocol"]].append(name)
    if not runs:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in left_out.items())
        raise UserError(f"No run in {sweep.path} has a final score yet.{reasons}")
    if len(protocols) > 1:
        kinds = "".join(
            f"\n  {protocol}: {len(names)} run(s), such as {names[0]}" for protocol, names in protocols.items()
        )
        raise UserError(
            f"These runs were evaluated under different protocols. Give each its own sweep directory.{kinds}"
        )
    methods = _name_methods([settings for _, settings, _ in runs])
    finished = [
        Result(directory, method, summary["task"], settings["seed"], summary["steps"], summary["eval_return"])
        for (directory, settings, summary), method in zip(runs, methods, strict=True)
    ]
    seen: dict[tuple[str, str, int], Result] = {}
    for result in finished:
        if (first := seen.setdefault((result.method, result.game, result.seed), result)) is not result:
            raise UserError(
                f"{first.directory.path} and {result.directory.path} have the same settings and seed, so they would "
                "count one run twice. Move one of them away."
            )
    return Results(finished, left_out, *protocols)


def _name_methods(runs: list[dict[str, Any]]) -> list[str]:
    """Name each run by its agent, and by the settings in which that agent's runs differ."""
    names = []
    for run in runs:
        peers = [other for other in runs if other["agent.name"] == run["agent.name"]]
        keys = [key for key in run if not any(f"{key}.".startswith(f"{name}.") for name in _NOT_METHOD)]
        differing = [key for key in keys if any(key not in other or other[key] != run[key] for other in peers)]
        # A group's name stands for the many values that it sets, as long as it alone tells the methods apart.
        groups = [key for key in differing if key in ("recipe", "network.name")]
        alike = [other for other in peers if all(other[key] == run[key] for key in groups)]
        rest = [key for key in differing if any(key not in other or other[key] != run[key] for other in alike)]
        names.append(" ".join([run["agent.name"], *(f"{key}={run[key]}" for key in groups + rest)]))
    return names
