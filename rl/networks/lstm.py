"""The recurrent layer."""

import torch
from torch import Tensor, nn

from rl.storage.transition import RecurrentState


class LSTMCore(nn.LSTMCell):
    """An LSTM (Hochreiter and Schmidhuber, 1997). Its state is the hidden and the cell state, side by side."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for weight, bias in ((self.weight_ih, self.bias_ih), (self.weight_hh, self.bias_hh)):
            nn.init.orthogonal_(weight)
            nn.init.zeros_(bias)
        # The forget gate starts open (Jozefowicz et al., 2015), or a gradient would halve with each step back.
        nn.init.ones_(self.bias_hh[self.hidden_size : 2 * self.hidden_size])

    def forward(self, features: Tensor, recall: RecurrentState) -> Tensor:  # type: ignore[override]
        """[T * B, features] -> [T * B, units]."""
        hidden, cell = recall.state.chunk(2, dim=1)
        if recall.reset is None:
            hidden, cell = super().forward(features, (hidden, cell))
            recall.state.copy_(torch.cat([hidden, cell], dim=1).detach())
            return hidden
        outputs = []
        for step, continues in zip(features.unflatten(0, recall.reset.shape), ~recall.reset.unsqueeze(2), strict=True):
            hidden, cell = super().forward(step, (hidden, cell))
            outputs.append(hidden)
            hidden, cell = hidden * continues, cell * continues
        return torch.cat(outputs)
