import pytest
import torch

from rl.cli.wiring import explaining_out_of_memory
from rl.device.graph import EAGER_CALLS
from rl.errors import UserError
from tests.learning.helpers import EVERY_AGENT, make_trainer, same_weights, small, warmed_up

CUDA = torch.device("cuda:0")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("Tried 2 GiB"), RuntimeError("CUDA error: out of memory")])
def test_running_out_of_memory_names_the_remedy(error):
    with pytest.raises(UserError, match=r"Lower replay.capacity"), explaining_out_of_memory():
        raise error


def test_other_errors_are_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="illegal"), explaining_out_of_memory():
        raise RuntimeError("CUDA error: an illegal memory access")


def captured(arguments):
    trainer = warmed_up(make_trainer(arguments, device=CUDA), EAGER_CALLS + 1)
    assert trainer.captured
    return trainer


@pytest.mark.gpu
@pytest.mark.parametrize("env", ["cartpole", "atari", "games", "masked"])
@pytest.mark.parametrize("agent", EVERY_AGENT)
def test_replays_equal_eager_iterations_and_none_is_uncounted(agent, env):
    graphed = warmed_up(captured(small(agent, "learner.deterministic=true", env=env)), 10)
    graphed.report()
    eager = make_trainer(small(agent, "learner.cuda_graph=false", "learner.deterministic=true", env=env), device=CUDA)
    warmed_up(eager, EAGER_CALLS + 11)
    assert graphed.agent.updater.count == (EAGER_CALLS + 11) * (4 if agent.startswith(("pqn", "ppo")) else 1)
    assert graphed.collector.steps == graphed.steps == eager.steps
    torch.testing.assert_close(graphed.env.state_dict(), eager.env.state_dict())
    torch.testing.assert_close(graphed.weights(), eager.weights())


@pytest.mark.gpu
@pytest.mark.parametrize("option", ["compile", "bf16"])
def test_each_speed_option_can_be_captured_and_replayed_without_a_sync(option):
    trainer = captured(small("rainbow", f"learner.{option}=true", env="atari"))
    before = trainer.weights()
    torch.cuda.set_sync_debug_mode("error")
    try:
        warmed_up(trainer, 5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not same_weights(trainer.weights(), before)


@pytest.mark.gpu
def test_schedules_and_sampling_go_on_changing_after_capture(monkeypatch):
    schedules = ["optimizer.rate_factor={start:1,end:0,steps:400}", "agent.epsilon={start:1,end:0,steps:400}"]
    trainer = warmed_up(
        make_trainer(small("dqn", *schedules, "replay.prioritized=true", "replay.capacity=4000"), device=CUDA)
    )
    replay, seen = trainer.agent.replay, {}
    sample = replay.sample

    def spy(size, *, importance_exponent):
        # Tensors made during capture keep their addresses, so they show each replay's values.
        seen.update(batch=sample(size, importance_exponent=importance_exponent), exponent=importance_exponent)
        return seen["batch"]

    monkeypatch.setattr(replay, "sample", spy)
    warmed_up(trainer, EAGER_CALLS + 1)
    assert trainer.captured
    steps_at_capture, exponent, early = trainer.steps, seen["exponent"].item(), trainer.weights()
    settled = warmed_up(trainer, 50).weights()
    slots = seen["batch"].slot.clone()
    trainer.report()
    warmed_up(trainer, 1)
    assert not same_weights(settled, early)
    assert same_weights(trainer.weights(), settled)
    assert trainer.report().scalars["train/epsilon"] == 0
    assert seen["exponent"] > exponent
    assert slots.max() > steps_at_capture
    assert not torch.equal(seen["batch"].slot, slots)


@pytest.mark.gpu
def test_the_graph_uses_weights_that_are_loaded_after_capture():
    trainer = captured(small("dqn", "optimizer.learning_rate=0", "agent.epsilon={start:0,end:0}"))
    for action in (0, 1):
        weights = {
            name: tensor * 0 if "action_stream" in name else tensor for name, tensor in trainer.weights().items()
        }
        weights["body.action_stream.layers.0.bias"][action] = 1
        trainer.agent.policy.load_state_dict(weights)
        kept = trainer.env.state_dict()
        copy = {name: tensor.clone() for name, tensor in kept.items()}
        warmed_up(trainer, 80)  # Enough to overwrite the replay and to copy to the target.
        assert trainer.agent.replay.sample(32, importance_exponent=1.0).action.eq(action).all()
        assert trainer.agent.target.action_stream.layers[0].bias.argmax() == action
        assert same_weights(kept, copy)


