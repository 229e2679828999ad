"""What the first release stored still opens whole. `write.py` made the archive, at commit 5cd9983."""

import contextlib
import itertools
import json
import tarfile
from pathlib import Path

import pytest
import torch

import rl
from rl.cli import evaluate, report
from rl.cli.settings import load_config
from rl.networks import noise, spectral
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir
from tests.helpers import run_here, saved_weights, start_training
from tests.stored import write


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("release_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def expected(stored):
    return torch.load(stored / "expected.pt", weights_only=True)


@pytest.fixture
def passes_as_then(monkeypatch):
    """The release drew noise for each layer of each pass in turn, and refined spectral norms in each pass too."""

    def refined(norm, weight):
        return spectral._divided([spectral.Normed(norm, weight)], refine=norm.training)[0]

    monkeypatch.setattr(spectral.SpectralWeights, "normalized", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(spectral.SpectralNorm, "forward", refined)
    monkeypatch.setattr(spectral, "_STEPS_TO_SETTLE", 15)  # Registering the norm makes a pass.
    draw = noise._draw_factors
    monkeypatch.setattr(noise, "_draw_factors", lambda layers, *rest: [draw([layer], *rest)[0] for layer in layers])

    def one_pass_at_a_time(agent):
        layers = agent.policy.body.noisy_layers
        return (noise.draw_for_batches(layers, 1)[0] if layers else rl.Noise.OFF for _ in itertools.count())

    monkeypatch.setattr(rl.QAgent, "_draw_noises", one_pass_at_a_time)


def test_a_snapshot_plays_on_as_it_did(stored, expected):
    env = write.make_env()
    env.restore(torch.load(stored / "snapshot.pt", weights_only=True))
    torch.testing.assert_close(write.play_on(env), expected["snapshot"], rtol=0, atol=0)


@pytest.mark.parametrize("agent", write.AGENTS)
def test_a_policy_gives_the_scores_that_it_gave(stored, expected, agent):
    policy = rl.load_policy(stored / agent, write.make_env())
    torch.testing.assert_close(policy(expected["snapshot"]["obs"]), expected[agent]["scores"])


@pytest.mark.parametrize("agent", write.AGENTS)
def test_a_run_resumes_to_the_weights_that_it_reached(stored, expected, agent, passes_as_then):
    before = saved_weights(stored / agent)
    run_here(f"resume={stored / agent}", f"total_steps={write.RESUMED_STEPS}")
    torch.testing.assert_close(saved_weights(stored / agent), expected[agent]["resumed"])
    with pytest.raises(AssertionError):
        torch.testing.assert_close(before, expected[agent]["resumed"])


@pytest.mark.parametrize("agent", write.AGENTS)
def test_the_same_command_trains_the_same_weights(stored, agent, passes_as_then):
    run_here(*write.arguments_of(agent), "eval.episodes=0", f"run_dir={stored / 'again'}")
    torch.testing.assert_close(saved_weights(stored / "again"), saved_weights(stored / agent))


def test_a_run_is_evaluated(stored, capsys):
    evaluate.main([str(stored / "rainbow"), "device=cpu"])
    assert "Score: " in capsys.readouterr().out


def test_a_key_that_came_later_gets_its_old_behaviour_and_can_be_changed(stored):
    assert "translate" not in (stored / "dqn/config.yaml").read_text()
    assert RunDir(stored / "dqn").read_config()["env"]["translate"] is False
    assert load_config([f"config={stored / 'dqn/config.yaml'}"]).env.translate is False
    assert load_config([f"resume={stored / 'dqn'}", "env.translate=null"]).env.translate is None


def test_a_sweep_skips_its_finished_jobs_grows_and_reports_old_and_new_runs_as_one_method(stored):
    sweep = stored / "sweep"
    with start_training("-m", *write.SWEEP[:-1], "seed=0,1,2", *write.TINY, f"run_dir={sweep}") as process:
        output, errors = process.communicate(timeout=300)
    assert (process.returncode, output.count("Skipping")) == (0, 2), output + errors
    assert len(json.loads((sweep / "sweep.json").read_text())["runs"]) == len(SweepDir(sweep).runs()) == 3
    report.main([str(sweep)])
    assert "| a2c | IQM | 1 | 3 |" in (sweep / "report/report.md").read_text()
