"""Self-predictive representations (Schwarzer et al., 2021): Rainbow whose encoder learns to predict its own future."""

from typing import Any

import torch
from torch import Tensor, nn

from envs.observations import map_obs
from rl.agents.context import Context
from rl.agents.q import QAgent, QLoss
from rl.config.types import NonNegative, Small
from rl.errors import UserError
from rl.networks.initializers import initialize
from rl.networks.latent import Projection, Rescale, ScaleGradient, TransitionModel
from rl.storage.replay import Batch


class SPRAgent(QAgent):
    """Adds a transition model, a predictor and their loss. conf/agent/spr.yaml explains the settings."""

    defaults = "spr"
    can_be_recurrent = False

    def __init__(
        self, context: Context, *, prediction_steps: Small, spr_weight: NonNegative, batch_norm: bool, **settings: Any
    ) -> None:
        self.prediction_steps, self.spr_weight, self._batch_norm = prediction_steps, spr_weight, batch_norm
        super().__init__(context, **settings)
        needed = 10 * context.spaces.obs_bytes * self._batch_size * prediction_steps
        context.require_memory(needed, f"agent.prediction_steps={prediction_steps}")
        self._roll_out = context.accelerate(self.transition_model)
        self._predict = context.accelerate(nn.Sequential(Projection(self.policy.body), self.predictor))
        self._target_trunk = context.accelerate(self.target.encoder.trunk)
        self._target_encoder = context.accelerate(self.target.encoder)
        self._target_projection = context.accelerate(Projection(self.target))

    def build_networks(self) -> None:
        super().build_networks()
        body, network = self.policy.body, self.context.network
        if [len(shape) for shape in self.policy.scaler.shapes] != [3]:
            raise UserError(
                "SPR and BBF predict the maps of a built-in encoder, so the observation must be one image. "
                "Keep only the image with env.obs_keys and set no network.encoder, or use agent=rainbow."
            )
        body.encoder.convolutions.append(Rescale())
        if self.settings.dueling and not network.shared_hidden:  # Two streams feed the encoder (Wang et al., 2016).
            body.encoder.hidden.append(ScaleGradient(2**-0.5))
        channels = [layer for layer in body.encoder.modules() if isinstance(layer, nn.Conv2d)][-1].out_channels
        self.transition_model = TransitionModel(channels, self.policy.num_actions, batch_norm=self._batch_norm)
        features = Projection(body).features
        self.predictor = nn.Linear(features, features)
        initialize(nn.ModuleList([self.transition_model, self.predictor]), network.initializer, outputs={})

    def loss(self, batch: Batch) -> QLoss:
        result = super().loss(batch)
        assert result.features is not None
        spr_loss = (batch.weight * self.prediction_errors(result.features.maps[0], batch.slot)).mean()
        return result._replace(loss=result.loss + self.spr_weight * spr_loss, logs=result.logs | {"spr_loss": spr_loss})

    def prediction_errors(self, latent: Tensor, slot: Tensor) -> Tensor:
        """Return the [B] mean squared distances between the unit vectors that were predicted and those that followed.

        latent: [B, C, H, W], the online encoder's maps of the observations at `slot`.
        """
        steps = self.replay.sequences_at(slot, self.prediction_steps)
        with torch.no_grad():
            # Most of an update's images pass only through the target, so they need never be float32.
            as_input = self.context.autocast(lambda obs: self.policy.scaler(self.augment(obs)))
            following = as_input(map_obs(lambda x: x[1:].flatten(0, 1), steps.obs))
            target = self._target_projection(self._target_trunk(following).flat)
        predicted = self._predict(self._roll_out(latent, steps.action))
        predicted, target = (nn.functional.normalize(each.float(), dim=1, eps=1e-3) for each in (predicted, target))
        distances = (predicted - target).square().sum(dim=1).view(steps.action.shape)
        return (distances * (steps.valid & ~steps.terminal)).mean(dim=0)

    @torch.no_grad()
    def _for_next_passes(self, next_inputs: Any) -> Any:
        # A target that is copied after every update equals the online network, so one pass of its encoder serves both.
        # A GPU runs the two side by side instead.
        is_a_copy = self.settings.target_period_updates == self.settings.target_tau == 1
        return self._target_encoder(next_inputs) if is_a_copy and self.context.device.type == "cpu" else next_inputs
