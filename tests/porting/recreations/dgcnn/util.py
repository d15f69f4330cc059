"""A loss that builds a smoothed target from integer labels."""

import torch

from tests.porting.components import TrainingLog

IOStream = TrainingLog


def cal_loss(logits, labels):
    target = torch.full_like(logits, 0.2 / (logits.shape[1] - 1))
    target[torch.arange(len(logits)), labels.flatten()] = 0.8
    return -(target * logits.log_softmax(1)).sum() / len(logits)
