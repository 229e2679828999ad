"""Weights & Biases, offline."""

import json
import shutil
import struct
import sys

import pytest
import wandb
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record

from rl.config.loading import load_config
from rl.errors import UserError
from rl.loggers.wandb import WandbLogger
from tests.helpers import curve, run_here, small
from tests.loggers.test_media import PIXELS


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    yield
    wandb.teardown()


def records_of(path):
    """The file is a LevelDB log: after a header, blocks of 32 KiB with records that may come in pieces."""
    data, place, record = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        if -place % 2**15 < 7:
            place += -place % 2**15
        _, length, kind = struct.unpack_from("<IHB", data, place)
        record, place = record + data[place + 7 : place + 7 + length], place + 7 + length
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def test_a_run_and_its_resume_send_their_settings_and_curves_under_one_id(tmp_path):
    run = tmp_path / "run"
    options = ["log.wandb.project=trial", "log.wandb.mode=offline", "log.wandb.tags=[a,b]", "eval.episodes=1"]
    options += ["callbacks=[tests.loggers.test_media.Media]"]
    run_here(*small("dqn", "total_steps=256", *options), f"run_dir={run}")
    run_here(f"resume={run}", "total_steps=384")
    records = [record for path in sorted(run.glob("wandb/offline-run-*/*.wandb")) for record in records_of(path)]
    starts = [record.run for record in records if record.HasField("run")]
    assert {(each.project, each.run_id, tuple(each.tags)) for each in starts} == {
        ("trial", (run / "wandb/id.txt").read_text(), ("a", "b"))
    }
    settings = {item.key: json.loads(item.value_json) for item in starts[0].config.update}
    assert settings["agent"]["batch_size"] == 8
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in each.history.item} for each in records
    ]
    for tag in ("train/loss", "eval/return"):
        steps, values = zip(*curve(run, tag), strict=True)
        assert [row["step"] for row in rows if tag in row] == list(steps) and steps[-1] == 384
        assert [row[tag] for row in rows if tag in row] == pytest.approx(values)
    items = (item for record in records for item in record.history.item)
    media = {tuple(item.nested_key): json.loads(item.value_json) for item in items}
    assert media["mine/values", "bins"] == list(range(65)) and media["mine/values", "values"][:11:10] == [2, 1]
    with Image.open(next(run.glob(f"wandb/offline-run-*/files/{media['mine/image', 'path']}"))) as image:
        assert image.tobytes() == PIXELS.tobytes()


@pytest.mark.parametrize("chosen", [[], ["log.wandb.id=mine"]])
def test_a_copy_gets_a_run_of_its_own_and_a_moved_or_restored_directory_keeps_its_run(tmp_path, chosen):
    config = load_config(["log.wandb.mode=offline", *chosen])

    def logged_to(directory):
        WandbLogger(config, directory).close()
        (path,) = directory.glob("wandb/latest-run/*.wandb")
        return next(record.run.run_id for record in records_of(path) if record.HasField("run"))

    (run := tmp_path / "run").mkdir()
    first = logged_to(run)
    assert (first == "mine") == bool(chosen)
    copy = shutil.copytree(run, tmp_path / "copy", symlinks=True)
    assert logged_to(copy) == logged_to(copy) != first
    moved = run.rename(tmp_path / "moved")
    assert logged_to(moved) == first
    backup = shutil.copytree(moved, tmp_path / "backup", symlinks=True)
    shutil.rmtree(moved)
    assert logged_to(backup.rename(moved)) == first


def test_a_misspelt_argument_and_a_missing_package_are_refused_before_anything_is_written(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"log\.wandb\.projct is not an argument of wandb\.init\. Did you mean project"):
        run_here(*small("dqn", "log.wandb.projct=trial"), f"run_dir={tmp_path / 'run'}")
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r'pip install "\.\[wandb\]"'):
        run_here(*small("dqn", "log.wandb.project=trial"), f"run_dir={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()
