"""Programs: what can run the 6507 in place of the interpreter. See `kernel/program.h`."""

import hashlib
from typing import Any

# The operator names a program, and a kernel that has not met it finds it here.
PROGRAMS: dict[str, "Program"] = {}


class Program:
    """C++ source that defines `run_program`. `title` is for messages."""

    def __init__(self, title: str, source: str) -> None:
        self.title, self.source = title, source
        self.name = hashlib.sha256(source.encode()).hexdigest()[:24]
        PROGRAMS[self.name] = self

    @property
    def files(self) -> dict[str, str]:
        return {"chosen_program.h": self.source}

    def __reduce__(self) -> tuple[Any, ...]:
        """An env that is unpickled in another process lists its program there."""
        return Program, (self.title, self.source)


PROFILER = Program("the profiler", '#include "profiler.h"\n')
