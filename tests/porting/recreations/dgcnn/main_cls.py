"""A loop with one criterion for training and validation, and accuracy from integer labels."""

# ruff: noqa: I001

import numpy as np
import torch
from data import ModelNet40
from torch.utils.data import DataLoader
from util import cal_loss, IOStream

from tests.porting.components import TinyPointNet, create_optimizer, update_weights


def train(args, log: IOStream):
    train_dataset = ModelNet40(*args.splits["train"], "train")
    train_loader = DataLoader(
        train_dataset, args.batch_size, shuffle=True, num_workers=args.worker_count, drop_last=True
    )
    test_loader = DataLoader(ModelNet40(*args.splits["test"], "test"), args.batch_size)
    model = TinyPointNet(3, 40)
    optimizer = create_optimizer(model)
    criterion = cal_loss
    for epoch in range(args.epoch_count):
        train_true, predictions = [], []
        for data, label in train_loader:
            label = label.squeeze()
            logits = model(data)
            loss = criterion(logits, label)
            update_weights(optimizer, loss)
            log.record_step(epoch, data, loss)
            train_true.append(label.cpu().numpy())
            predictions.append(logits.argmax(1).numpy())
        log.training_accuracies.extend(np.equal(train_true, predictions).mean(1))
    for data, label in test_loader:
        # These logits do not depend on the model, so the losses of two runs are comparable.
        logits = torch.linspace(-3, 3, 40).expand(len(data), -1)
        log.validation_batches.append((data, label, criterion(logits, label.squeeze())))
