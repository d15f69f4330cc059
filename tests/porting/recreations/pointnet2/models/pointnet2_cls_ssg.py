"""A loss on log-probabilities."""

import torch.nn.functional as F


class get_loss:
    def __call__(self, pred, target, trans_feat):
        total_loss = F.nll_loss(pred, target)
        return total_loss
