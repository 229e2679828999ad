"""What a run played and how it was trained, beyond what its final settings say. Only like runs may be averaged."""

import itertools
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from envs.atari import game_id
from envs.atari.games.roms import find_rom
from rl.config.identity import essential
from rl.config.schema import is_within
from rl.config.stored import FREE_ON_RESUME, read_stored
from rl.config.user_code import digest_of
from rl.report.scores import RANDOM_AND_HUMAN
from rl.runs.origins import PYTHON_ENV, PYTHON_EVAL_ENV

UNSET = "(unset)"
Settings = dict[str, Any]


class Stage(NamedTuple):
    """The settings with which a run trained up to a step, before it was resumed."""

    until: int
    settings: Settings


class Source(NamedTuple):
    """The id, the code or the ROM file behind the name of a task."""

    name: str
    digest: str | None = None


_BUNDLED = Source("ale-py's game")


def earlier_stages(run: Path) -> list[Stage]:
    """Return them in order. Of several resumes from one step, the first has the settings that led there."""
    stages: dict[int, Stage] = {}
    for folder in sorted(config.parent for config in run.glob("earlier/step_*/config.yaml")):
        if (match := re.match(r"step_(\d+)", folder.name)) and (until := int(match[1])) and until not in stages:
            stages[until] = Stage(until, read_stored(folder))
    return list(stages.values())


def as_trained(settings: Settings, stages: list[Stage]) -> Settings:
    """Return the essential settings and the code's digests by dotted key. If a resume changed one, it tells how."""
    final = _with_code(settings)
    timeline = [(stage.until, _with_code(stage.settings)) for stage in stages]
    for _, values in timeline:
        if not _depends_on_length(values):
            values["total_steps"] = final["total_steps"]
    trained = dict(final)
    for key in dict.fromkeys(itertools.chain(final, *(values for _, values in timeline))):
        if not is_within(key, (*FREE_ON_RESUME, "code")) or is_within(key, ("eval",)):
            continue
        history = [(until, values.get(key, UNSET)) for until, values in [*timeline, (0, final)]]
        pairs = itertools.pairwise(history)
        if changes := [f"{value} until step {until}" for (until, value), (_, then) in pairs if value != then]:
            trained[key] = ", then ".join([*changes, str(final.get(key, UNSET))])
    # The code of a task goes into its name or its protocol, unless a resume changed it. A method spans several tasks.
    env = settings["env"]
    games = env["game"] if isinstance(env.get("game"), list) else [env.get("game")]
    of_task = {f"code.{name}" for name in (*games, env.get("id"), env.get("factory"), PYTHON_ENV, PYTHON_EVAL_ENV)}
    return {key: value for key, value in trained.items() if key not in of_task or value != final.get(key)}


def last_unlike_evaluation(settings: Settings, stages: list[Stage]) -> int:
    """Return the step up to which a run was evaluated in another way than at its end, or 0."""
    keys = ("epsilon", "greedy_after", "noise", "max_episode_steps")
    unlike = (stage for stage in stages if any(stage.settings["eval"][key] != settings["eval"][key] for key in keys))
    return max((stage.until for stage in unlike), default=0)


def name_games(runs: list[tuple[Settings, list[str]]]) -> list[list[str]]:
    """Return the names of each run's tasks, given with its settings, so that one name means one env.

    A task gets its source added if another has its name, or if it only shares the name of a game with reference scores.
    """
    played = [[(task, _source(own, place, task)) for place, task in enumerate(tasks)] for own, tasks in runs]
    labels: dict[tuple[str, Source | None], str] = {}
    for (settings, _), games in zip(runs, played, strict=True):
        for task, source in games:
            labels.setdefault((task, source), _label(task, source, settings["search_path"]))
    counts = Counter(task for task, source in labels if source)
    unclear = {task for task, count in counts.items() if count > 1} | RANDOM_AND_HUMAN.keys()
    return [[labels[task, source] if task in unclear else task for task, source in games] for games in played]


def _source(settings: Settings, place: int, task: str) -> Source | None:
    """Return None for an env from Python or a CartPole, of which the name says all that is known."""
    env, code = settings["env"], settings["code"]
    if env["name"] == "atari":
        name = env["game"][place] if isinstance(env["game"], list) else env["game"]
        return _BUNDLED if _is_bundled(name, code.get(name), task) else Source(name, code.get(name))
    if name := env.get("id") or env.get("factory"):
        return Source(name, code.get(name))
    made = code.get(PYTHON_EVAL_ENV, "")
    return _BUNDLED if made.startswith("AtariEnv,") and "own_roms=" not in made else None


def _is_bundled(game: str, digest: str | None, task: str) -> bool:
    """A file counts only by its digest. Runs from before there were digests played a file without its game's rules."""
    with suppress(ValueError):
        return bool(game_id(game))
    with suppress(ValueError):
        return digest == digest_of(find_rom(game_id(task), None).image)
    return False


def _label(task: str, source: Source | None, folder: str | None) -> str:
    if source == _BUNDLED:
        return task
    if source is None:
        return f"{task} (from Python)"
    if source.digest is None:
        return f"{task} ({source.name})"
    return f"{task} ({Path(Path(folder or '').name, source.name)} #{source.digest[:8]})"


def _with_code(settings: Settings) -> Settings:
    return essential(settings) | {f"code.{name}": digest for name, digest in settings["code"].items()}


def _depends_on_length(values: Settings) -> bool:
    """Whether a schedule spans the whole run, so that a longer run would have begun differently."""
    unbounded = [key.removesuffix("steps") for key, value in values.items() if key.endswith(".steps") and value is None]
    stretches = any(values.get(f"{name}start") != values.get(f"{name}end") for name in unbounded)
    return stretches or values.get("agent.epsilon_until") is not None
