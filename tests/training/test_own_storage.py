"""The trainer works with a user's own storage, and with a dataset in place of a live env."""

import pytest
import torch

import rl
from envs.cartpole import CartPoleEnv
from rl.config.loading import load_config
from rl.errors import UserError
from rl.runs.checkpoint import restore_checkpoint, save_checkpoint
from rl.storage.spaces import Spaces
from rl.training.source import Source
from rl.training.trainer import Trainer
from tests.agents.own_agents import Logits
from tests.helpers import box, same_weights, small, warmed_up


class Ring(rl.Storage):
    """The last few observations, actions and rewards."""

    warmup_vector_steps = 6

    def __init__(self, context, *, is_replay):
        self.is_replay, self.begun = is_replay, 0
        self.rows = torch.zeros(6, context.num_envs, 6)
        self.obs, self.cursor = torch.zeros(context.num_envs, 4), torch.zeros(1, dtype=torch.int64)

    def begin(self, obs):
        self.obs.copy_(obs)
        self.begun += 1

    def add(self, step):
        self.rows[self.cursor] = torch.column_stack([self.obs, step.action, step.reward])
        self.obs.copy_(step.next_obs)
        self.cursor.add_(1).remainder_(6)

    def state_dict(self):
        return {"obs": self.obs, "cursor": self.cursor} | ({} if self.is_replay else {"rows": self.rows})

    def load_state_dict(self, state):
        for name, tensor in state.items():
            getattr(self, name).copy_(tensor)

    def filled_rows(self):
        return {"rows": self.rows}


class Reinforce(rl.Agent):
    def __init__(self, context, *, is_replay: bool = False):
        super().__init__(context)
        self.policy, self.ring = Logits(context), Ring(context, is_replay=is_replay)
        self.updater = context.make_updater(self.policy)

    def act(self, obs):
        return rl.sample_actions(self.policy(obs))

    def store(self, transition):
        self.ring.add(transition)

    def learn(self):
        obs, action, reward = self.ring.rows.split([4, 1, 1], dim=2)
        self.updater.update(loss := -(self.policy(obs).log_softmax(dim=2).gather(2, action.long()) * reward).mean())
        return {"loss": loss}


@pytest.mark.parametrize(("settings", "warmup"), [({}, 6 * 4), ({"agent.is_replay": True, "replay.min_size": 40}, 40)])
def test_own_storage_is_begun_sets_the_warm_up_and_resumes_exactly(tmp_path, settings, warmup):
    straight, resumed = (rl.make_trainer(CartPoleEnv(4), Reinforce, settings) for _ in range(2))
    assert (straight.warmup_steps, straight.agent.ring.begun) == (warmup, 1)
    path = save_checkpoint(tmp_path, warmed_up(straight, 2))
    assert (path / "replay_00000.pt").exists() == bool(settings)
    restore_checkpoint(tmp_path, resumed)
    assert same_weights(warmed_up(straight, 3).weights(), warmed_up(resumed, 3).weights())


class Dataset(Source):
    """Eight steps of four envs, in which the action that names the observation's sign pays 1."""

    def __init__(self):
        super().__init__(Spaces(box((1,)), num_actions=2), num_envs=4)
        self.obs = torch.tensor([[-1.0], [-1.0], [1.0], [1.0]])

    def feed(self, agent):
        if self.steps < 8 * self.total_envs:
            action, ends = torch.tensor([0, 1, 0, 1]), torch.ones(4, dtype=torch.bool)
            agent.store(rl.Transition(action, torch.tensor([1.0, 0, 0, 1]), ends, ends, self.obs, self.obs))
        self.steps += self.total_envs

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps.copy_(state["steps"])
        return True

    def restart(self, *, seed):
        raise NotImplementedError


def test_a_dataset_drives_a_trainer_with_no_env(tmp_path):
    config = load_config(small("dqn", "optimizer.learning_rate=0.02"))
    straight, resumed = Trainer(config, Dataset()), Trainer(config, Dataset())
    save_checkpoint(tmp_path, warmed_up(straight, 140))
    restore_checkpoint(tmp_path, resumed)
    assert same_weights(warmed_up(straight, 10).weights(), warmed_up(resumed, 10).weights())
    torch.testing.assert_close(straight.policy(torch.tensor([[-1.0], [1.0]])), torch.eye(2), atol=0.05, rtol=0)
    report = straight.report()
    assert report.episodes == 0 and report.scalars["train/loss"] > 0 and straight.count_updates() == 150
    with pytest.raises(UserError, match="needs a live env"):
        Trainer(load_config(small("dqn+overlap")), Dataset())
