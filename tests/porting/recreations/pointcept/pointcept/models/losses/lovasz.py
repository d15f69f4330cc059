"""A substitute for the Lovász loss. It too is computed for each class, from integer labels."""

import torch


class LovaszLoss:
    def __call__(self, y_pred, y_true, from_logits=True):
        if from_logits:
            y_pred = y_pred.softmax(dim=1)
        errors = [1 - y_pred[y_true == label, label].mean() for label in y_true.unique()]
        return torch.stack(errors).mean()
