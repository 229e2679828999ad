"""Count the machine instructions of a translated ROM, without a GPU: python -m benchmarks.machine_code GAME ...

These are the instructions that the code holds, not those that a frame runs. `warp_model` counts those, in PTX.
"""

import argparse
import importlib.metadata
import re
import subprocess
import tempfile
from typing import NamedTuple

from benchmarks.timing import row
from envs.atari import AtariEnv, game_id
from envs.atari.kernel.sources import kernel_source
from envs.atari.runtime import kernels, translations
from envs.native import nvrtc


class Counts(NamedTuple):
    instructions: int
    base_reads: int  # Of the special register from which the address of shared memory is built.
    barriers: int  # At which lanes that may have branched apart meet again.


def count(cubin: bytes) -> Counts:
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []
    disassembler = next(file.locate() for file in files if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        text = subprocess.run([disassembler, "-c", file.name], capture_output=True, text=True, check=True).stdout
    opcodes = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?(\w+)", text)
    return Counts(len(opcodes), text.count("SR_CgaCtaId"), opcodes.count("BSSY"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", type=game_id, default=["pong", "breakout", "pitfall2"])
    parser.add_argument("--architecture", type=int, default=90)
    arguments = parser.parse_args()
    print("| Game | Machine instructions | Reads of shared memory's base | Barriers at branches |\n|---|---|---|---|")
    for game in arguments.games:
        env = AtariEnv(game, exact_resets=True, translate=False, num_threads=1)
        program = translations.Translation(env._engines[0].setup.rom, env.device).translate()
        compiled = nvrtc.compile_source(kernel_source(program, cuda=True), arguments.architecture, kernels.CUDA_OPTIONS)
        row(game, *(f"{each:,}" for each in count(compiled.cubin)))


if __name__ == "__main__":
    main()
