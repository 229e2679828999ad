"""ALE's power-on and reset sequences for a game, as cues for `kernel/start.h`."""

import re

from envs.atari._expressions import Compiler
from envs.atari._games import ACTION_NAMES, Game
from envs.atari._layout import Cue, CueKind, Input

_CONSOLE_SEED = 4753849  # ALE's `system_random_seed`
PROBE_FRAMES = 60


def input_bits(name: str) -> int:
    """Return the switches that an action such as UPLEFTFIRE closes."""
    return sum(each for each in Input if str(each.name) in name)


class Script:
    """The cues and terms of one game. Each attribute that is a number is a cue at which a launch may begin."""

    def __init__(self, game: Game, *, mode: int, difficulty: int, max_noops: int, fire: bool) -> None:
        self._game = game
        self.cues: list[Cue] = []
        self.terms = Compiler(game, mode).frame()

        # The format probe that `loadROM` begins with, in parts, for a ROM whose format is unknown.
        self.plug_in = self._plug_in()
        self._add(CueKind.END)
        self.probe_frame = self._add(CueKind.UNSEEN, count=1)
        self._add(CueKind.END)

        # All of `loadROM`. It ends with start number 1, which knows nothing of the mode or difficulty asked for.
        self.load = self._plug_in()
        self._add(CueKind.UNSEEN, count=PROBE_FRAMES)
        self._add(CueKind.POWER)
        self._start(game.modes[0], 0)
        self._add(CueKind.END)

        # `reset_game`, then the frames before the agent's first: apart for the pool, and together.
        self.start = self._start(mode, difficulty)
        self._add(CueKind.END)
        self.fire = self._add(CueKind.ACT, input=Input.FIRE, count=int(fire))
        self._add(CueKind.END)
        self.noop = self._add(CueKind.ACT, count=1)
        self._add(CueKind.END)
        self.restart = self._start(mode, difficulty)
        self._add(CueKind.ACT, input=Input.FIRE, count=int(fire))
        self._add(CueKind.ACT, count=min(max_noops, 1), spread=max_noops)
        self._add(CueKind.END)

    def _add(self, kind: CueKind, **fields: int) -> int:
        self.cues.append(Cue(kind=kind, **fields))
        return len(self.cues) - 1

    def _plug_in(self) -> int:
        first = self._add(CueKind.PLUG_IN, count=_CONSOLE_SEED)
        self._add(CueKind.POWER, input=self._game.probe_difficulty, count=1)
        return first

    def _start(self, mode: int, difficulty: int) -> int:
        compiler = Compiler(self._game, mode)
        first = self._add(CueKind.POWER, input=difficulty)
        self._add(CueKind.UNSEEN, count=60)
        self._add(CueKind.UNSEEN, input=Input.RESET, count=4)
        self._add(CueKind.CLEAR, count=len(self.terms))
        self.terms += compiler.initial()
        for step in self._game.select:
            self._step(step, compiler, CueKind.ACT)
        for step in ("RESET*4", self._game.start):
            self._step(step, compiler, CueKind.SEEN)
        return first

    def _step(self, step: str, compiler: Compiler, action_kind: CueKind) -> None:
        inputs, until, condition = str(step).partition(" until ")
        if until:
            code, address = compiler.condition(condition)
            if address is not None:
                self._add(CueKind.REMEMBER, count=address)
            test = self._add(CueKind.JUMP_IF, count=len(self.terms))
            self.terms += code
        for word in inputs.split() or ([""] if until else []):
            self._press(word, action_kind)
        if until:
            self.cues[test].target = self._add(CueKind.JUMP, target=test) + 1

    def _press(self, word: str, action_kind: CueKind) -> None:
        match = re.fullmatch(r"([A-Z]+)(?:\*([1-9]\d{0,3}|random))?", word)
        if not match or match[1] not in (*ACTION_NAMES, "RESET", "SELECT"):
            raise ValueError(f"{word!r} in the rules is no input. Write an action, RESET or SELECT, as in FIRE*4.")
        name = match[1]
        count, spread = (2, 256) if match[2] == "random" else (int(match[2] or 1), 0)
        kind = {"SELECT": CueKind.UNSEEN, "RESET": CueKind.SEEN}.get(name, action_kind)
        self._add(kind, input=input_bits(name), count=count, spread=spread)
        if name == "SELECT":
            self._add(CueKind.SEEN, count=1, target=1)
