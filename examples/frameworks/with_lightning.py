"""Lightning: mix in the training loader's collator, so that validation data is not mixed."""

import lightning
import torch
from common import load_data_and_options
from torch.utils.data import DataLoader
from torch_model import PointNet

from pointmix import Mixer, PatchMix, Scale


class Classifier(lightning.LightningModule):
    def __init__(self, dataset, class_count, address):
        super().__init__()
        self.dataset = dataset
        self.network = PointNet(class_count)
        self.mixer = Mixer([PatchMix(), Scale()], num_classes=class_count, address=address)

    def train_dataloader(self):
        collate = self.mixer.collate()
        return DataLoader(
            self.dataset, batch_size=32, shuffle=True, num_workers=2, collate_fn=collate
        )

    def training_step(self, batch):
        points, soft_labels = batch
        loss = torch.nn.functional.cross_entropy(self.network(points), soft_labels)
        self.log("loss", loss, on_step=False, on_epoch=True, logger=False)
        return loss

    def on_train_epoch_end(self):
        print(f"epoch {self.current_epoch + 1}: loss {self.trainer.callback_metrics['loss']:.3f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


if __name__ == "__main__":
    points, labels, class_count, options = load_data_and_options()
    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        max_epochs=options.epochs,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Classifier(list(zip(points, labels, strict=True)), class_count, options.address))
