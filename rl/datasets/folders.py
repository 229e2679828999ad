"""Opens and writes the folders of Minari datasets. Nothing is ever downloaded, and no dataset is overwritten."""

import importlib
import json
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gymnasium.spaces import Space

from rl.config.dataset_names import DATASET_ID
from rl.errors import UserError, missing_extra
from rl.files import publish, writing

# The key of our own metadata, and the version of it and of the episodes' layout.
OURS, FORMAT = "resident_rl", 1


def require_minari() -> Any:
    """Import Minari with its HDF5 back end, and return it."""
    try:
        importlib.import_module("h5py")
        return importlib.import_module("minari")
    except ImportError as error:
        raise missing_extra(f"Minari cannot be imported ({error}). A dataset", "minari") from error


def read_metadata(folder: Path) -> dict[str, Any]:
    """Return a dataset's metadata, which is empty if the folder has none that can be read."""
    try:
        return dict(json.loads((folder / "data/metadata.json").read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def open_dataset(folder: Path) -> Any:
    """Return the `MinariDataset` in `folder`."""
    minari, metadata = require_minari(), read_metadata(folder)
    if not metadata:
        raise UserError(
            f"{folder} holds no Minari dataset: it has no readable data/metadata.json. Nothing is downloaded here: "
            "use `minari download ID`. A path that ends like an id, in -v0, must begin with ./"
        )
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would run the code that the metadata names, to make the env.
        raise UserError("It does not state its spaces. Write it again with observation_space and action_space.")
    if (found := metadata.get(OURS, {}).get("format", FORMAT)) != FORMAT:
        raise UserError(f"It has format {found}, and this version reads {FORMAT}. Upgrade resident-rl.")
    return minari.MinariDataset(folder / "data")


def require_free(folder: Path, argument: str) -> None:
    """Refuse a place where no new dataset can be written. argument: how the user named it."""
    require_minari()
    if folder.exists():
        raise UserError(f"{argument}: {folder} exists, and is never overwritten. Give another name or version.")
    parent = next(each for each in folder.absolute().parents if each.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise UserError(f"{argument}: {parent} is not a folder that you can write to. Name another place.")


def write_dataset(
    folder: Path,
    episodes: Iterable[dict[str, Any]],
    *,
    name: str,
    obs: Space[Any],
    actions: Space[Any],
    algorithm: str,
    facts: dict[str, Any],
) -> tuple[int, int]:
    """Write a dataset with exact frames, which appears only once it is whole. Return its episodes and steps."""
    minari = require_minari()
    # Minari lists no hidden folder. It needs an id even for a dataset that is opened by its path.
    scratch = folder.with_name(f".{folder.name}.{os.getpid()}.partial")
    dataset_id = name if DATASET_ID.fullmatch(name) else re.sub(r"[^\w-]|-v\d+$", "", folder.name) + "-v0"
    metadata = {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": algorithm}
    try:
        with writing():
            scratch.mkdir(parents=True)
            storage = minari.dataset.minari_storage.MinariStorage.new(
                scratch / "data", obs, actions, data_format="hdf5", jpeg_encoding=False
            )
            storage.update_metadata(metadata | {OURS: {"format": FORMAT, **facts}})
            storage.update_episodes(minari.data_collector.EpisodeBuffer(**each) for each in episodes)
            counts = storage.total_episodes, storage.total_steps
            for path in (scratch / "data").iterdir():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            publish(scratch, folder)  # A rename fails if another dataset has come to be there.
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return counts
