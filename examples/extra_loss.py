"""Rainbow with the penalty of DQN Reg (Co-Reyes et al., 2021): python train.py agent=examples/extra_loss.yaml"""

import rl


class RegularizedRainbow(rl.QAgent):
    def __init__(self, context: rl.Context, *, penalty_weight: float = 0.1, **rainbow: object) -> None:
        super().__init__(context, **rainbow)
        self.penalty_weight = penalty_weight

    def loss(self, batch: rl.Batch) -> rl.QLoss:
        usual = super().loss(batch)
        penalty = self.penalty_weight * usual.q_values.mean()
        return usual._replace(loss=usual.loss + penalty, logs={"penalty": penalty})
