"""Log more, and stop at a score.

python train.py agent=ppo env=cartpole eval.every_steps=20_000 'callbacks=[examples/callbacks.py:StopAtScore]'
"""

import torch

import rl


class StopAtScore(rl.Callback):
    def __init__(self, score: float = 475) -> None:
        self.score = score

    def on_log(self, run: rl.Run, scalars: dict[str, float]) -> None:
        run.log({"mine/weight_norm": torch.nn.utils.get_total_norm(run.policy.parameters())})

    def on_evaluation(self, run: rl.Run, scalars: dict[str, float]) -> None:
        if scalars["eval/return"] >= self.score:
            run.stop()
