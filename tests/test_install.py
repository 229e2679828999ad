"""The package works when it is installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import long

ROOT = Path(__file__).parents[1]
SHORT_RUN = ["total_steps=640", "replay.min_size=320", "replay.capacity=2000", "env.max_episode_frames=200"]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run([str(part) for part in command], cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=long)])
def test_the_installed_command_trains_rainbow(tmp_path, source):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    copy = tmp_path / "copy"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=copy)
        (package,) = copy.glob("dist/*-py3-none-any.whl")
    else:
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *arguments, cwd=copy)
        package = f"git+{copy.as_uri()}"

    # A new environment that borrows this one's dependencies. It does not run their .pth files, so an editable
    # install of the checkout stays out of it.
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    scripts = tmp_path / "venv/bin"
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", package]
    run(scripts / "python", "-m", "pip", *install, cwd=tmp_path)
    shutil.rmtree(copy)

    places = run(scripts / "python", "-c", "import conf, envs, rl; print(conf, envs, rl)", cwd=tmp_path)
    assert places.count(str(site)) == 3
    output = run(
        scripts / "resident-train", "agent=rainbow", "run_dir=run", "eval.episodes=1", *SHORT_RUN, cwd=tmp_path
    )
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert "pong" in output and summary["steps"] == 640 and summary["updates"] > 0
    assert "usage: resident-check" in run(scripts / "resident-check", "--help", cwd=tmp_path)
