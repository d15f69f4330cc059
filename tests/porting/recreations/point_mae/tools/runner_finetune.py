"""A loop that samples, scales and translates each batch."""

from types import SimpleNamespace

import torch
from models.Point_MAE import PointTransformer

from tests.porting.components import create_optimizer, draw_uniform, update_weights
from tools import builder


def train(args, log):
    config = SimpleNamespace(model=SimpleNamespace(cls_dim=40))
    train_sampler, train_dataloader = builder.dataset_builder(args, "train")
    _, test_dataloader = builder.dataset_builder(args, "test")
    # build model
    base_model = SimpleNamespace(module=PointTransformer(3, config.model.cls_dim))
    optimizer = create_optimizer(base_model.module)
    for epoch in range(args.epoch_count):
        train_sampler.set_epoch(epoch)
        assert len(train_dataloader) == len(train_sampler) // args.batch_size
        for _, _, (points, label) in train_dataloader:
            points = points[:, torch.randperm(points.shape[1])[:200]]
            points *= torch.from_numpy(draw_uniform(2 / 3, 3 / 2, len(points), 1, 3))
            points += torch.from_numpy(draw_uniform(-0.2, 0.2, len(points), 1, 3))
            ret = base_model.module(points)
            loss, acc = base_model.module.get_loss_acc(ret, label)
            update_weights(optimizer, loss)
            log.record_step(epoch, points, loss)
            log.training_accuracies.append(acc.item() / 100)
    for _, _, (points, label) in test_dataloader:
        log.validation_batches.append((points, label))
