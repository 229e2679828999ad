"""A hand-written DQN around our env and replay: python examples/own_loop.py [cuda]"""

import copy
import sys

import torch
from torch import nn

import rl
from envs.cartpole import CartPoleEnv


def main(device: str = "cpu", iterations: int = 3000) -> float:
    torch.manual_seed(0)
    env = CartPoleEnv(num_envs=16, device=device)
    replay = rl.make_replay(env, capacity=50_000, n_step=5, discount=0.98)
    online = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)).to(device)
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-3)

    obs, _ = env.reset(seed=0)
    replay.begin(obs)
    ends = []
    for iteration in range(iterations):
        explores = torch.rand(env.num_envs, device=device) < max(0.02, 1 - iteration / 500)
        action = torch.randint(2, explores.shape, device=device).where(explores, online(obs).argmax(dim=1))
        step = env.step(action)
        replay.add(rl.Transition.of(action, step))
        obs = step.obs
        ends.append(step.terminated | step.truncated)
        if iteration < 50:
            continue

        batch = replay.sample(128)
        with torch.no_grad():
            goal = batch.reward + batch.discount * target(batch.next_obs).amax(dim=1)
        loss = nn.functional.huber_loss(online(batch.obs).gather(1, batch.action[:, None])[:, 0], goal)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if iteration % 50 == 0:
            target.load_state_dict(online.state_dict())

    length = 1 / torch.stack(ends[-1000:]).float().mean().item()
    print(f"The last episodes lasted about {length:.0f} steps. Random play lasts 22.")
    return length


if __name__ == "__main__":
    main(*sys.argv[1:])
