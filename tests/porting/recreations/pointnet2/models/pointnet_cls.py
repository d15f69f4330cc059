"""A loss on log-probabilities, with a regularization term."""

import torch.nn.functional as F


class get_loss:
    def __call__(self, pred, target, trans_feat):
        loss = F.nll_loss(pred, target)
        return loss + 0.001 * trans_feat.norm()
