"""DQN (Mnih et al., 2015) with the six extensions of Rainbow (Hessel et al., 2018), each a switch.

IQN and Munchausen targets are switches too, and with them it is Beyond the Rainbow (Clark et al., 2024). So are the
fixed quantiles of QR-DQN (Dabney et al., 2018) and the augmentation of DrQ (Kostrikov et al., 2021).
With a recurrent network it learns from sequences.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import torch
from torch import Tensor

from envs.device.streams import Branches
from envs.observations import Obs
from rl.agents.augmentation import augment
from rl.agents.built_in import BuiltInAgent
from rl.agents.context import Context
from rl.agents.curves import CURVE_ROWS, ValueReader, explained_variance, read_greatest_q, read_munchausen
from rl.agents.q_settings import QSettings
from rl.agents.unrolling import SequenceInputs, Unroller, require_sequences
from rl.agents.updater import copy_if
from rl.errors import UserError
from rl.maths.losses import munchausen_terms
from rl.maths.masks import mask_scores
from rl.networks.acting import mix_in_random
from rl.networks.encoders import Features
from rl.networks.noise import BatchNoise, Noise, draw_for_batches, draw_for_rows
from rl.networks.policies import QNetwork
from rl.networks.spectral import SpectralWeights
from rl.networks.values import CategoricalValue
from rl.storage.replay import Batch
from rl.storage.sequence_replay import SequenceBatch, SequenceReplay
from rl.storage.transition import Transition

_LONGEST_ITERATION = 2**16
# How many transitions' targets are checked against the support, and how many beyond it make it too narrow.
_REVIEWED, _BEYOND_SUPPORT = 128, 3


@dataclass(frozen=True)
class QLoss:
    """What `QAgent.loss` returns. It unpacks as `loss, error, q_values, logs`, and `_replace` makes a changed copy.

    B counts transitions. Those of a `SequenceBatch` are in the order of its `action`.
    """

    loss: Tensor  # [], to minimise.
    error: Tensor  # [B], unweighted. It sets the new priorities.
    q_values: Tensor  # [B], of the actions taken, with their gradient.
    logs: dict[str, Tensor]  # More to log.
    features: Features | None = None  # The online encoder's, of the transitions' observations, with their gradients.
    outputs: Tensor | None = None  # [B, A, size], the online network's, likewise. None for sequences.

    _replace = replace

    def __iter__(self) -> Iterator[Any]:
        return iter((self.loss, self.error, self.q_values, self.logs))

    def __getitem__(self, index: int) -> Any:
        return tuple(self)[index]


class QAgent(BuiltInAgent):
    Settings = QSettings
    defaults = "rainbow"
    needs_replay = True
    can_be_recurrent = True
    policy: QNetwork

    def __init__(self, context: Context, **settings: Any) -> None:
        self.settings = own = QSettings(**settings)
        self._batch_size = context.ranks.share(own.batch_size, "agent.batch_size")
        # Both observations as bytes and as floats, and the loss's table of each output against each.
        row_bytes = 10 * context.spaces.obs_bytes + 16 * own.make_value().size ** 2
        context.require_memory(self._batch_size * row_bytes, f"agent.batch_size={own.batch_size}")
        super().__init__(context)
        self.target = copy.deepcopy(self.policy.body).requires_grad_(False).eval()
        make_replay = context.make_sequence_replay if context.network.recurrent else context.make_replay
        self.replay = make_replay(n_step=own.n_step, discount=own.discount)
        if isinstance(self.replay, SequenceReplay):
            require_sequences(context, self.replay, own.batch_size)
            self._unroll, self._unroll_target = Unroller(context, self.policy.body), Unroller(context, self.target)
        self.replay.scale_rewards = self.policy.reward_scale
        assert context.replay is not None  # Or there would be no replay.
        self._replay_settings = context.replay
        self._target_outputs = context.accelerate(self.target)
        self._online_weights, self._target_weights = SpectralWeights(self.policy), SpectralWeights(self.target)
        # A user's encoder may change buffers in one pass that another reads, as batch norm does.
        self._passes = Branches(context.device, 1 if context.network.encoder else 4)
        self._next_noises: Iterator[BatchNoise | Noise] | None = None
        self._beside_update = Branches(context.device, 2)
        # The shortest iteration that comes close to the configured ratio.
        per_vector_step = Fraction(own.samples_per_insert) * context.total_envs / own.batch_size
        ratio = per_vector_step.limit_denominator(max(64, math.ceil(1 / per_vector_step)))
        self.updates_per_iteration, self.vector_steps = ratio.as_integer_ratio()
        if max(ratio.as_integer_ratio()) > _LONGEST_ITERATION:
            raise UserError(
                f"agent.samples_per_insert={own.samples_per_insert:g} means {self.updates_per_iteration:,} update(s) "
                f"for {self.vector_steps:,} step(s) of the envs, and neither may exceed {_LONGEST_ITERATION:,}. "
                "Bring it nearer to agent.batch_size / env.num_envs."
            )

    def build_networks(self) -> None:
        own, network, spaces = self.settings, self.context.network, self.context.spaces
        noise_scale = own.noise_scale if own.noisy else None
        self.policy = QNetwork(network, spaces, own.make_value(), dueling=own.dueling, noise_scale=noise_scale)

    def sync_targets(self) -> None:
        self.target.load_state_dict(self.policy.body.state_dict())

    def act(self, obs: Obs) -> Tensor:
        value, layers = self.policy.value, self.policy.body.noisy_layers
        rows, generator = self.context.num_envs, self.context.generator
        fractions = value.fractions(rows, self.context.device, random=generator or True)
        noise = draw_for_rows(layers, rows, generator) if layers else Noise.OFF
        outputs = self._actor(self.policy.scaler(obs), noise, fractions, self.context.recall)
        q, mask = value.expectation(outputs), self.context.action_mask
        greedy = mask_scores(q, mask).argmax(dim=1)
        return mix_in_random(greedy, self.epsilon(), self.policy.num_actions, generator, mask=mask)

    def store(self, transition: Transition) -> None:
        self._measure_rewards(transition)
        self.replay.add(transition)

    def learn(self) -> dict[str, Tensor]:
        # Drawn beside the batch and not in `loss`, the noise adds nothing to the graph's longest chain.
        batch, self._next_noises = self._passes.run([self.sample, self._draw_noises])
        loss, error, q_values, logs = self.loss(batch)

        def prioritize_and_log() -> dict[str, Tensor]:
            has_sequences, q = isinstance(batch, SequenceBatch), q_values.detach()
            if self._replay_settings.prioritized:
                priorities = self.sequence_priorities(batch, error) if has_sequences else error
                self.replay.update_priorities(batch.slot, priorities)
            return {"q_value": (batch.mean_over_time(q) if has_sequences else q).mean(), "epsilon": self.epsilon()}

        statistics, grad_norm = self._beside_update.run([prioritize_and_log, partial(self.updater.update, loss)])
        is_due = self.updater.count % self.settings.target_period_updates == 0
        copy_if(is_due, self.policy.body, to=self.target, tau=self.settings.target_tau)
        return {"loss": loss, **statistics, "grad_norm": grad_norm, "learning_rate": self.updater.rate, **logs}

    def sample(self, **options: Any) -> Any:
        """Return an update's `Batch`, augmented, or for a recurrent network its `SequenceBatch`.

        `options`, such as `n_step` and `discount`, go to `Replay.sample`.
        """
        exponent = self.context.scheduled(self._replay_settings.importance_exponent)
        options.setdefault("importance_exponent", exponent)
        batch = self.replay.sample(self._batch_size, **options)
        if isinstance(batch, SequenceBatch):
            return batch._replace(obs=self.augment(batch.obs))
        return batch._replace(obs=self.augment(batch.obs), next_obs=self.augment(batch.next_obs))

    def augment(self, obs: Obs) -> Obs:
        """Return raw observations with DrQ's random changes to their images, if `agent.augment` is set."""
        return augment(obs, self.settings, self.context.spaces)

    def epsilon(self) -> Tensor:
        """Return the share of actions that are random at the present step."""
        own, context = self.settings, self.context
        if own.noisy and not own.epsilon_with_noise:
            return torch.zeros((), device=context.device)
        if own.epsilon_until is None:
            return context.scheduled(own.epsilon)
        end = max(round(own.epsilon_until * context.total_steps), self._replay_settings.min_size)
        return context.scheduled(own.epsilon) * (context.steps < end)

    def loss(self, batch: Any) -> QLoss:
        """Return the loss of what `sample` gave. Override this to add a term, or to change the batch first."""
        if isinstance(batch, SequenceBatch):
            return self._sequence_loss(batch)
        own, value, rows = self.settings, self.policy.value, len(batch.action)
        scalings = [partial(self.policy.scaler, obs) for obs in (batch.obs, batch.next_obs)]
        inputs, next_inputs = self._passes.run(scalings)
        next_inputs = self._for_next_passes(next_inputs)
        noises, self._next_noises = self._next_noises or self._draw_noises(), None
        next_fractions = self._fractions(rows)
        passes = {"next": partial(self._target_outputs, next_inputs, next(noises), next_fractions)}
        if own.double:  # Van Hasselt et al. (2016): one network chooses the action, and the other values it.
            passes["choosing"] = partial(self._outputs, next_inputs, next(noises), next_fractions)
        if own.munchausen:
            network = self._outputs if own.munchausen_online else self._target_outputs
            reward_fractions = self._fractions(rows)
            passes["rewarding"] = partial(network, inputs, next(noises), reward_fractions)
        fractions, noise = self._fractions(rows), next(noises)

        def learning() -> tuple[Tensor, Tensor, Features, Tensor]:
            outputs, features = self._outputs(inputs, noise, fractions, with_features=True)
            taken = _select(outputs, batch.action)
            return taken, value.expectation(taken), features, outputs

        with self._online_weights.normalized(), self._target_weights.normalized():
            *outputs, learned = self._passes.run([*map(torch.no_grad(), passes.values()), learning])
        taken, q_values, features, online = learned

        reward, following = self._bootstrap(batch, dict(zip(passes, outputs, strict=True)))
        losses, error = value.loss(
            taken, following=following, reward=reward, discount=batch.discount, fractions=fractions
        )
        return QLoss((batch.weight * losses).mean(), error, q_values, {}, features, online)

    def sequence_priorities(self, batch: SequenceBatch, error: Tensor) -> Tensor:
        """Return the new priorities of B sequences, given their transitions' errors, [T * B]."""
        return batch.mean_over_time(error)

    def refit(self) -> None:
        value = self.policy.value
        if isinstance(value, CategoricalValue) and any(value.is_fitted):
            beyond = self.context.ranks.sum(value.count_beyond(self._reviewed_targets(), fitted=True))
            value.widen(beyond >= _BEYOND_SUPPORT * self.context.ranks.size)

    @torch.no_grad()
    def diagnostics(self) -> dict[str, str]:
        value = self.policy.value
        if not isinstance(value, CategoricalValue) or all(value.is_fitted):
            return {}
        beyond = value.count_beyond(targets := self._reviewed_targets(), fitted=False)
        if beyond < _BEYOND_SUPPORT:
            return {}
        return {
            "support": f"{beyond / len(targets):.0%} of the targets lie beyond the chosen support, "
            f"{value.atoms[0]:g} to {value.atoms[-1]:g}, and are cut off there. To have it fitted, set "
            "agent.value_min and agent.value_max to null."
        }

    def _sequence_loss(self, batch: SequenceBatch) -> QLoss:
        """Return the mean loss of a batch's transitions. One pass of each network gives all its outputs."""
        own, value, inputs = self.settings, self.policy.value, SequenceInputs.of(batch, self.policy.scaler)
        noises, self._next_noises = self._next_noises or self._draw_noises(), None
        rows, networks = len(batch.action) + len(batch.slot), (torch.no_grad()(self._unroll_target), self._unroll)
        passes = [partial(network, batch, inputs, next(noises), self._fractions(rows)) for network in networks]
        with self._online_weights.normalized(), self._target_weights.normalized():
            target, online = self._passes.run(passes)
        rewarding = online.outputs.detach() if own.munchausen_online else target.outputs
        choosing = online.next_outputs if own.double else target.next_outputs
        outputs = {"next": target.next_outputs, "choosing": choosing, "rewarding": rewarding}
        (reward, following), taken = self._bootstrap(batch, outputs), _select(online.outputs, batch.action)
        losses, error = value.loss(
            taken, following=following, reward=reward, discount=batch.discount, fractions=online.fractions
        )
        return QLoss((batch.weight * losses).mean(), error, value.expectation(taken), {}, online.features)

    def compute_curves(self) -> dict[str, Tensor]:
        if (measured := self.values_and_targets()) is None:
            return super().compute_curves()
        q, target = map(self.policy.reward_scale.to_env_units, measured)
        fit = {"td_error": (target - q).abs(), "explained_variance": explained_variance(q, target=target)}
        return super().compute_curves() | fit

    def values_and_targets(self, **options: Any) -> tuple[Tensor, Tensor] | None:
        """Return a sample's Q-values and expected targets, [B], without noise. `options` go to `Replay.sample`."""
        own, value, batch = self.settings, self.policy.value, self.replay.sample(CURVE_ROWS, **options)
        if isinstance(batch, SequenceBatch):
            inputs = SequenceInputs.of(batch, self.policy.scaler)
            fractions = value.fractions(len(batch.action) + len(batch.slot), self.context.device, random=False)
            now, next_now, *_ = self._unroll(batch, inputs, fractions=fractions)
            old, next_old, *_ = self._unroll_target(batch, inputs, fractions=fractions)
        else:
            obs, next_obs = self.policy.scaler(batch.obs), self.policy.scaler(batch.next_obs)
            fractions = value.fractions(CURVE_ROWS, self.context.device, random=False)
            online, target = (partial(body, fractions=fractions) for body in (self.policy.body, self.target))
            now, next_old = online(obs), target(next_obs)
            old, next_now = target(obs) if own.munchausen else now, online(next_obs) if own.double else next_old
        rewarding, choosing = now if own.munchausen_online else old, next_now if own.double else next_old
        reward, following = self._bootstrap(batch, {"next": next_old, "choosing": choosing, "rewarding": rewarding})
        q, valid = value.expectation(_select(now, batch.action)), batch.weight > 0
        return q[valid], (reward + batch.discount * value.expectation(following))[valid]

    def value_reader(self, policy: Any) -> ValueReader | None:
        own, unit = self.settings, float(policy.reward_scale.to_env_units(torch.ones((), device=self.context.device)))
        soft = {"temperature": unit * own.munchausen_temperature, "floor": unit * own.munchausen_floor}
        read = partial(read_munchausen, scale=own.munchausen_scale, **soft) if own.munchausen else read_greatest_q
        return ValueReader(policy, read, own.discount)

    def _reviewed_targets(self) -> Tensor:
        """Return the expected targets of an even spread of the replay's transitions, with NaN for any not valid."""
        batch = self.replay.sample(_REVIEWED, random=False)
        if isinstance(batch, SequenceBatch):
            next_outputs = self._unroll_target(batch, SequenceInputs.of(batch, self.policy.scaler)).next_outputs
        else:
            next_outputs = self.target(self.policy.scaler(batch.next_obs))
        next_q = mask_scores(self.policy.value.expectation(next_outputs), batch.next_mask)
        return (batch.reward + batch.discount * next_q.amax(dim=1)).where(batch.weight > 0, torch.nan)

    def _fixed_reward_scale(self) -> float | None:
        value = self.policy.value
        if isinstance(value, CategoricalValue) and not all(value.is_fitted):
            return self.context.reward_scale or 1.0  # A chosen support needs units that do not move.
        return self.context.reward_scale

    def _for_next_passes(self, next_inputs: Any) -> Any:
        """Return what the online and the target network read of the next observations."""
        return next_inputs

    def _bootstrap(self, batch: Batch | SequenceBatch, outputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the reward, [B], and the outputs to bootstrap from, [B, size]."""
        own, value, next_outputs = self.settings, self.policy.value, outputs["next"]
        next_q = mask_scores(value.expectation(outputs.get("choosing", next_outputs)), batch.next_mask)
        if not own.munchausen:
            return batch.reward, _select(next_outputs, next_q.argmax(dim=1))
        bonus, log_policy = munchausen_terms(
            mask_scores(value.expectation(outputs["rewarding"]), batch.mask),
            next_q,
            action=batch.action,
            discount=batch.discount,
            scale=own.munchausen_scale,
            temperature=own.munchausen_temperature,
            floor=own.munchausen_floor,
        )
        return batch.reward + bonus, value.mix(next_outputs, log_policy)

    def _draw_noises(self) -> Iterator[BatchNoise | Noise]:
        """Return the noise of each pass of an update, from one draw."""
        passes = 2 + self.settings.double + self.settings.munchausen
        layers = self.policy.body.noisy_layers
        return iter(draw_for_batches(layers, passes) if layers else [Noise.OFF] * passes)

    def _fractions(self, rows: int) -> Tensor | None:
        return self.policy.value.fractions(rows, self.context.device, random=True)


def _select(outputs: Tensor, action: Tensor) -> Tensor:
    """[B, A, size], [B] -> [B, size]."""
    return outputs.gather(1, action.view(-1, 1, 1).expand(-1, 1, outputs.shape[2])).squeeze(1)
