"""A registry of trainers, whose training loader has persistent workers and its own collation."""

from functools import partial

from pointcept.datasets.defaults import Dataset
from pointcept.datasets.utils import collate_fn, point_collate_fn
from pointcept.models.default import MODELS
from torch.utils.data import DataLoader, DistributedSampler

from tests.porting.components import create_optimizer, update_weights


class Registry(dict):
    def register_module(self, name=None):
        return lambda trainer_class: self.setdefault(name or trainer_class.__name__, trainer_class)


TRAINERS = Registry()


@TRAINERS.register_module("DefaultTrainer")
class Trainer:
    def __init__(self, cfg, args):
        self.cfg, self.args = cfg, args

    def build_train_loader(self):
        dataset = Dataset(self.args.splits, **self.cfg.data.train)
        return DataLoader(
            dataset,
            self.args.batch_size,
            sampler=DistributedSampler(dataset, num_replicas=2, rank=0),
            num_workers=self.args.worker_count,
            collate_fn=partial(point_collate_fn, mix_prob=self.cfg.mix_prob),
            drop_last=True,
            persistent_workers=self.args.worker_count > 0,
        )

    def train(self, log):
        # Validation is read first, so that its random samples are the same in every run.
        dataset = Dataset(self.args.splits, **self.cfg.data.val)
        log.validation_batches.extend(DataLoader(dataset, 4, collate_fn=collate_fn))
        model = MODELS[self.cfg.model.pop("type")](**self.cfg.model)
        optimizer = create_optimizer(model)
        loader = self.build_train_loader()
        for epoch in range(self.args.epoch_count):
            loader.sampler.set_epoch(epoch)
            for batch in loader:
                loss = model.compute_loss(batch)
                update_weights(optimizer, loss)
                log.record_step(epoch, batch, loss)


@TRAINERS.register_module("MultiDatasetTrainer")
class MultiDatasetTrainer(Trainer):
    """The class before which the diffs insert their trainers."""
