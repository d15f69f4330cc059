"""Models that take a concatenated batch and return its loss."""

from torch import nn

from tests.porting.components import TinyPointNet

from .losses.lovasz import LovaszLoss

cross_entropy = nn.CrossEntropyLoss(ignore_index=-1)


class Classifier(TinyPointNet):
    def compute_loss(self, batch):
        logits = self(batch["feat"].tensor_split(batch["offset"][:-1]))
        return cross_entropy(logits, batch["category"]) + LovaszLoss()(logits, batch["category"])


class Segmentor(TinyPointNet):
    def compute_loss(self, batch):
        return cross_entropy(self.head(self.encoder(batch["feat"])), batch["segment"])


MODELS = {"Classifier": Classifier, "Segmentor": Segmentor}
