"""Write the archive of what a release stores. In that release's checkout:

    PYTHONPATH=. python path/to/write.py ARCHIVE.tar.xz

It uses only public commands and names. `expected.pt` holds what that release computes from the stored files.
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
from envs.bridge import from_gymnasium
from envs.cartpole import CartPoleEnv

TINY = "device=cpu threads=1 total_steps=48 log.every_steps=24 env.num_envs=2 network.hidden_units=2 eval.clip_steps=0"
_ATARI = "env.game=breakout env.frame_stack=1 env.max_episode_frames=80 network.normalize_input=false eval.episodes=1"
_VECTORS = "network.vector_units=[4] eval.episodes=3"
_CARTPOLE = f"env=cartpole {_VECTORS}"
_GYM = f"env=gym env.max_episode_steps=30 {_VECTORS}"
_REPLAY = "replay.capacity=32 replay.min_size=16 agent.batch_size=2 agent.n_step=3"
_Q = f"{_REPLAY} agent.samples_per_insert=1"
_ROLLOUT = "agent.rollout_steps=4 agent.warmup_steps=8"
_CONVOLUTION = "network.convolutions=[{channels:2,kernel:12,stride:12,padding:0}]"
RUNS = {
    "rainbow": f"agent=rainbow {_ATARI} {_Q} agent.atoms=3 {_CONVOLUTION}",
    "btr": f"agent=btr {_ATARI} {_Q} network.impala_channels=[2]",
    "dqn": f"agent=dqn {_CARTPOLE} {_Q}",
    "lstm": f"agent=ppo {_CARTPOLE} {_ROLLOUT} agent.batches=2 network.recurrent=lstm network.recurrent_units=2",
    "overlap": f"agent=pqn {_CARTPOLE} {_ROLLOUT} agent.batches=2 learner.overlap=true",
    "staggered": f"agent=a2c {_CARTPOLE} {_ROLLOUT} agent.vtrace=true agent.groups=2",
    "own": f"agent=examples/own_agent.yaml {_CARTPOLE} {_REPLAY}",
    "masked": f"agent=qrdqn {_GYM} env.id=Taxi-v4 {_Q} agent.quantiles=3",
    "wrapped": f"agent=a2c {_GYM} {_ROLLOUT} env.id=CartPole-v1 env.wrappers=[gymnasium.wrappers.NormalizeObservation]",
}
# Each runs in the archive's root. The first chooses its own directory.
SWEEPS = {
    "runs": f"agent=a2c,pqn seed=0,1 {_CARTPOLE} agent.warmup_steps=8 agent.rollout_steps=16 {TINY}",
    "taxi": f"agent=dqn seed=0,1 {_GYM} env.id=Taxi-v4 {_Q} {TINY} run_dir=taxi",
}


def make_atari():
    return AtariEnv("breakout", 2, frame_stack=1, num_threads=1)


def make_env(run):
    if run == "wrapped":
        return from_gymnasium("CartPole-v1", 2, wrappers=["gymnasium.wrappers.NormalizeObservation"])
    if run == "masked":
        return from_gymnasium("Taxi-v4", 2)
    return make_atari() if _ATARI in RUNS[run] else CartPoleEnv(2)


def play_fixed_actions(env):
    """Return the observation and the RAM after some fixed actions."""
    for step in range(60):
        obs = env.step(torch.tensor([1 + step % 3, 1 + step // 20])).obs
    return {"obs": obs, "ram": env.ram}


def play_policy(run_dir):
    """Return the observations, scores and actions of a run's policy for a few steps."""
    env = make_env(run_dir.name)
    policy, generator, steps = rl.load_policy(run_dir, env), torch.Generator().manual_seed(0), []
    obs, info = env.reset(seed=0)
    for _ in range(4):
        scores, action = policy(obs), policy.act(obs, generator=generator, mask=info.get("action_mask"))
        steps.append({"obs": obs.clone(), "scores": scores, "action": action})
        obs, _, terminated, truncated, info = env.step(action)
        policy.forget(terminated | truncated)
    return steps


def train(arguments, cwd=None):
    subprocess.run([sys.executable, Path("train.py").resolve(), *arguments.split()], check=True, cwd=cwd)


def write(folder):
    env = make_atari()
    env.reset(seed=0)
    play_fixed_actions(env)
    torch.save(env.snapshot(), folder / "snapshot.pt")
    expected = {"snapshot": play_fixed_actions(env)}

    for name, arguments in RUNS.items():
        train(f"{arguments} {TINY} run_dir={folder / name}")
        expected[name] = play_policy(folder / name)
    torch.save(expected, folder / "expected.pt")
    own = folder / "own/config.yaml"  # Its agent.search_path must not point at this checkout.
    own.write_text(own.read_text().replace(str(Path.cwd()), "."))

    for arguments in SWEEPS.values():
        train(f"-m {arguments}", cwd=folder)
    for launcher in list(folder.rglob("launcher")):
        shutil.rmtree(launcher)


def anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(scratch, ".", filter=anonymous)
