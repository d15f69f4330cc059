"""A loop that augments each batch in place in NumPy, and counts matches with integer labels."""

import importlib

import torch
from data_utils.ModelNetDataLoader import ModelNetDataLoader

from tests.porting.components import TinyPointNet, create_optimizer, draw_uniform, update_weights


def train(args, log):
    channel_count = 6 if args.use_normals else 3
    train_dataset = ModelNetDataLoader(*args.splits["train"], channel_count)
    test_dataset = ModelNetDataLoader(*args.splits["test"], channel_count)
    trainDataLoader = torch.utils.data.DataLoader(
        train_dataset, args.batch_size, shuffle=True, num_workers=args.worker_count
    )
    num_class = args.num_category
    model = TinyPointNet(channel_count, num_class)
    optimizer = create_optimizer(model)
    criterion = importlib.import_module(f"models.{args.model}").get_loss()
    for epoch in range(args.epoch_count):
        for points, target in trainDataLoader:
            array = points.numpy()
            array[..., :3] *= draw_uniform(0.8, 1.25, len(array), 1, 1)
            array[..., :3] += draw_uniform(-0.1, 0.1, len(array), 1, 3)
            pred, trans_feat = model(points).log_softmax(1), model.encoder[0].weight
            loss = criterion(pred, target.long(), trans_feat)
            pred_choice = pred.argmax(1)
            correct = pred_choice.eq(target.long().data).cpu().sum()
            update_weights(optimizer, loss)
            log.record_step(epoch, points, loss)
            log.training_accuracies.append(correct.item() / len(points))
    log.validation_batches.extend(torch.utils.data.DataLoader(test_dataset, args.batch_size))
