"""TensorBoard events."""

import dataclasses
from pathlib import Path

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from rl.clips import encode_gif
from rl.config import Config
from rl.schema import flatten


class Board(SummaryWriter):
    """A writer that carries on from `step`, and hides what an earlier process logged after that."""

    def __init__(self, directory: Path, *, step: int) -> None:
        # TensorBoard ignores the first purge mark that it meets, so a new run writes one too.
        super().__init__(str(directory), purge_step=step + 1)

    def add_config(self, config: Config) -> None:
        # `add_hparams` would put these in a run of their own, away from the curves.
        settings = {
            key: value if isinstance(value, int | float | str) else str(value)
            for key, value in flatten(dataclasses.asdict(config)).items()
        }
        for summary in hparams(settings, {"eval/return": 0, "episode/return": 0}):
            self._get_file_writer().add_summary(summary)

    def add_clip(self, tag: str, clip: list[Image.Image], step: int) -> None:
        # `add_video` writes nothing unless moviepy is installed.
        image = Summary.Image(
            height=clip[0].height, width=clip[0].width, colorspace=3, encoded_image_string=encode_gif(clip)
        )
        self._get_file_writer().add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), step)
