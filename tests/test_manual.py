"""The manual's links lead somewhere, its commands are accepted, and its Python runs."""

import re
import shlex
from pathlib import Path

import pytest

from rl.config.loading import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_settings_of_each_training_command_are_accepted(monkeypatch):
    monkeypatch.chdir(ROOT)
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line, comments=True)[2:] for line in lines if line.startswith("python train.py ")]
    # The others are sweeps, or need a file or a value of the reader's.
    plain = [each for each in commands if not re.search(r"(^| )(-|resume=|config=)|=[A-Z]+( |$)", " ".join(each))]
    assert len([load_config(each) for each in plain]) >= 15


@pytest.mark.parametrize(("page", "name"), [("README.md", "reward"), ("docs/lab.md", "StopAtScore")])
def test_the_python_runs(tmp_path, monkeypatch, page, name):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks(ROOT / page, "python")), names)
    assert name in names
