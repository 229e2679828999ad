"""Starting from another run's weights."""

import copy
import shutil

import pytest
import torch
from torch import nn

import rl
from envs.cartpole import CartPoleEnv
from examples.own_agent import MellowAgent
from rl.errors import UserError
from rl.runs.checkpoint import list_checkpoints
from rl.runs.initial_weights import start_from
from rl.runs.run_dir import RunDir
from tests.helpers import run_here, same_weights, saved_weights, small

STILL = ["optimizer.learning_rate=0", "total_steps=64", "seed=1"]


@pytest.mark.parametrize(("agent", "stop"), [("rainbow", 64), ("mellow", 64), ("ppo+lstm", 16)])
def test_the_policy_its_target_and_its_input_scale_are_taken_and_last_through_a_resume(tmp_path, agent, stop, caplog):
    run_here(*small(agent, "total_steps=128"), f"run_dir={tmp_path / 'old'}")
    old, new = saved_weights(tmp_path / "old"), tmp_path / "new"
    never = {"rainbow": ["agent.target_period_updates=999"], "mellow": ["agent.target_period=999"]}.get(agent, [])
    run_here(*small(agent, *STILL, *never, f"total_steps={stop}"), f"init_from={tmp_path / 'old'}", f"run_dir={new}")
    shutil.rmtree(tmp_path / "old")
    run_here(f"resume={new}", "total_steps=96")
    assert same_weights(saved_weights(new), old) and "do not fit" not in caplog.text
    if never:
        target = torch.load(list_checkpoints(new / "checkpoints")[-1] / "state.pt")["trainer"]["agent"]["target"]
        prefix = "body." * (agent == "rainbow")
        assert target and all(torch.equal(tensor, old[prefix + name]) for name, tensor in target.items())


def test_across_games_it_names_the_layer_that_does_not_fit_and_measures_the_input_anew(tmp_path, caplog):
    short = ["total_steps=48", "env.exact_resets=true"]
    run_here(*small("dqn", *short, env="atari"), f"run_dir={tmp_path / 'pong'}")
    arguments = small("dqn", *STILL, *short, "env.game=breakout", env="atari")
    arguments += [f"init_from={tmp_path / 'pong'}", f"run_dir={tmp_path / 'breakout'}"]
    with pytest.raises(UserError, match=r"Give network.still_gain=0.5"):
        run_here(*arguments, "network.still_gain=1")
    run_here(*arguments)
    assert "do not fit, and start fresh: body.action_stream.layers.0 ([6, 8] there, [4, 8] here)." in caplog.text
    old, new = saved_weights(tmp_path / "pong"), saved_weights(tmp_path / "breakout")
    assert {name for name in old if torch.equal(old[name], new[name]) and "count" not in name} == {
        name for name in old if name.startswith("body.encoder.")
    }
    # Four envs in each of the warm-up's four iterations, and none of Pong's.
    assert new["scaler.leaves.0.count"] == 16


def test_across_agents_the_encoder_is_taken_and_with_no_layer_in_common_it_is_refused(tmp_path, caplog):
    run_here(*small("dqn", "total_steps=64"), f"run_dir={tmp_path / 'dqn'}")
    source = f"init_from={tmp_path / 'dqn'}"
    with pytest.raises(UserError, match=r"Give network.activation=relu$"):
        run_here(*small("a2c", "network.activation=tanh"), source, f"run_dir={tmp_path / 'a2c'}")
    run_here(*small("a2c", *STILL, "network.normalize_input=false"), f"run_dir={tmp_path / 'raw'}")
    with pytest.raises(UserError, match=r"Give network.normalize_input=false$"):
        run_here(*small("a2c"), f"init_from={tmp_path / 'raw'}", f"run_dir={tmp_path / 'a2c'}")
    run_here(*small("a2c", *STILL), source, f"run_dir={tmp_path / 'a2c'}")
    name = "body.encoder.trunk.vectors.0.weight"
    assert torch.equal(saved_weights(tmp_path / "a2c")[name], saved_weights(tmp_path / "dqn")[name])
    for text in ("body.actor.layers.0 (absent there)", "no place here: body.encoder.hidden.0"):
        assert text in caplog.text
    with pytest.raises(UserError, match="none of its layers fits"):
        run_here(*small("a2c", "network.vector_units=[3]"), source, f"run_dir={tmp_path / 'other'}")
    assert not (tmp_path / "other").exists()


def started_from(folder, agent):
    settings = {"network.layer_norm": True, "network.hidden_units": 8, "network.vector_units": [8]}
    trainer = rl.make_trainer(CartPoleEnv(2), agent, settings)
    start_from(RunDir(folder), trainer)
    return trainer.agent


def test_an_unrelated_layer_norm_is_untouched_and_a_forgotten_target_is_refused(tmp_path):
    class Normed(rl.QAgent):
        def build_networks(self):
            super().build_networks()
            self.norm = nn.LayerNorm(8)

    class SecondTarget(Normed):
        def __init__(self, context, **settings):
            super().__init__(context, **settings)
            self.slow = copy.deepcopy(self.policy.body.encoder).requires_grad_(False)

    class Released(MellowAgent):
        sync_targets = rl.Agent.sync_targets

    for agent in ("rainbow", "mellow"):
        run_here(*small(agent, "total_steps=64", "network.layer_norm=true"), f"run_dir={tmp_path / agent}")
    agent = started_from(tmp_path / "rainbow", Normed)
    assert agent.policy.body.encoder.trunk.vectors[1].bias.any()
    assert same_weights(agent.norm.state_dict(), nn.LayerNorm(8).state_dict())
    with pytest.raises(UserError, match=r"leave slow\..*sync_targets"):
        started_from(tmp_path / "rainbow", SecondTarget)
    with pytest.raises(UserError, match=r"leave target\..*Give .*Released a method sync_targets"):
        started_from(tmp_path / "mellow", Released)
