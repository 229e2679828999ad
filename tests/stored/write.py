"""Write the archive of what a release stores. From that release's checkout: python path/to/write.py ARCHIVE.tar.xz

It uses public commands and names only. Each run stops half way, and `expected.pt` holds how that release goes on.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

import rl
from envs.atari import AtariEnv

AGENTS = ("dqn", "rainbow", "a2c", "pqn", "btr", "staggered")
STORED_STEPS, RESUMED_STEPS = 48, 96
SWEEP = ["agent=a2c", "env.color_mode=ram", "network.vector_units=[2]", "agent.warmup_steps=8", "seed=0,1"]
TINY = [
    *("device=cpu", "threads=1", f"total_steps={STORED_STEPS}", "log.every_steps=24", "env.game=breakout"),
    *("env.num_envs=2", "env.frame_stack=1", "env.max_episode_frames=80", "network.hidden_units=2"),
    *("eval.episodes=1", "eval.clip_steps=0"),
]


def arguments_of(agent):
    if agent == "staggered":
        return [*arguments_of("a2c"), "agent.vtrace=true", "agent.groups=2"]
    arguments = [f"agent={agent}", *TINY, "network.normalize_input=false"]
    if agent == "btr":
        arguments += ["network.impala_channels=[2]"]
    else:
        arguments += ["network.convolutions=[{channels:2,kernel:12,stride:12,padding:0}]"]
    if agent in ("a2c", "pqn"):
        arguments += ["agent.rollout_steps=4", "agent.warmup_steps=8"]
    else:
        arguments += ["replay.capacity=32", "replay.min_size=16", "agent.batch_size=2", "agent.samples_per_insert=1"]
    return arguments + {"pqn": ["agent.batches=2"], "rainbow": ["agent.atoms=3", "agent.n_step=3"]}.get(agent, [])


def make_env():
    return AtariEnv("breakout", 2, frame_stack=1, num_threads=1)


def play_on(env):
    """Return the observation and the RAM after some fixed actions."""
    for step in range(60):
        obs = env.step(torch.tensor([1 + step % 3, 1 + step // 20])).obs
    return {"obs": obs, "ram": env.ram}


def train(*arguments):
    subprocess.run([sys.executable, "train.py", *arguments], check=True)


def write(folder):
    env = make_env()
    env.reset(seed=0)
    play_on(env)
    torch.save(env.snapshot(), folder / "snapshot.pt")
    expected = {"snapshot": play_on(env)}

    for agent in AGENTS:
        train(*arguments_of(agent), f"run_dir={folder / agent}")
        with tempfile.TemporaryDirectory() as scratch:
            resumed = shutil.copytree(folder / agent, Path(scratch, "run"))
            train(f"resume={resumed}", f"total_steps={RESUMED_STEPS}")
            weights = torch.load(resumed / "policy.pt", weights_only=True)
        scores = rl.load_policy(folder / agent, env)(expected["snapshot"]["obs"])
        expected[agent] = {"scores": scores, "resumed": weights}
    torch.save(expected, folder / "expected.pt")

    train("-m", *SWEEP, *TINY, f"run_dir={folder / 'sweep'}")
    shutil.rmtree(folder / "sweep/launcher")


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(scratch, ".", filter=anonymous)
