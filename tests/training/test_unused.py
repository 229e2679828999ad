"""A setting that the user changed and that nothing reads is refused."""

import pytest

from tests.helpers import ROOT, make_trainer, warmed_up

MELLOW = f"agent={ROOT / 'examples/own_agent.yaml'}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("agent=dqn agent.atoms=11", "agent.atoms=11 has no effect: agent.distributional is false"),
        ("agent=dqn agent.noise_scale=0.3", "agent.noisy is false"),
        ("agent=btr agent.value_max=3", "agent.iqn is true"),
        ("agent=dqn replay.priority_exponent=0.9", "replay.prioritized is false"),
        ("network.spectral_norm=true", "the observation has no image"),
        ("learner.tf32=true", "it is for CUDA"),
        ("eval.clip_steps=9", "draws nothing"),
        (f"{MELLOW} replay.prioritized=true", "does not call replay.update_priorities"),
        (f"{MELLOW} agent.terminal_on_life_loss=true", "gives no life_lost"),
        (f"{MELLOW} learner.bf16=true", "does not call context.accelerate"),
        ("agent=dqn agent.atoms=51 agent.n_step=2", None),
        ("agent=rainbow agent.atoms=11 replay.priority_exponent=0.9 replay.importance_exponent.end=1", None),
    ],
)
def test_a_setting_that_nothing_reads_is_reported(caplog, arguments, message):
    warmed_up(make_trainer(["env=cartpole", "replay.min_size=1", "replay.capacity=999", *arguments.split()]), 1)
    assert [message in record.getMessage() for record in caplog.records] == [True] * bool(message)
