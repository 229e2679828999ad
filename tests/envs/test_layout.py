"""Within `envs`, imports run one way, and async workers start without torch."""

import ast
import graphlib
import runpy
import sys
from contextlib import closing
from pathlib import Path

import pytest

from envs.bridge import from_gymnasium
from tests.envs.bridge.habits import HasTorch

ROOT = Path(__file__).parents[2]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "envs").rglob("*.py")
}
# From the bottom up. A folder may import only from itself and those before it.
FOLDERS = [
    *("device", "native", "", "bridge/worker", "bridge", "adapters"),
    *("atari/kernel", "atari/games", "atari/translator", "atari/runtime", "atari"),
]


def imports_of(module):
    """Return the modules of `envs` that one imports, within functions and for type checking too."""
    names = set()
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            whole = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in FILES else node.module for name in whole}
    return names & FILES.keys()


def level_of(module):
    return FOLDERS.index("/".join(FILES[module].parent.relative_to(ROOT / "envs").parts))


def test_a_folder_imports_only_from_those_below_it():
    imports = {(module, other) for module in FILES for other in imports_of(module)}
    assert len(imports) > len(FILES)
    assert {(module, other) for module, other in imports if level_of(other) > level_of(module)} == set()


def test_there_is_no_import_cycle():
    order = list(graphlib.TopologicalSorter({module: imports_of(module) for module in FILES}).static_order())
    assert order.index("envs.protocol") < order.index("envs.wrappers")


def test_a_worker_does_not_import_torch():
    with closing(from_gymnasium(HasTorch, vectorization="async")) as env:
        assert env.reset(seed=0)[0].item() == 0
    assert from_gymnasium(HasTorch).reset(seed=0)[0].item() == 1


def test_on_windows_an_import_says_to_use_wsl(monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    with pytest.raises(ImportError, match="Use WSL"):
        runpy.run_path(str(ROOT / "envs/__init__.py"))  # Every module of ours imports this first.
