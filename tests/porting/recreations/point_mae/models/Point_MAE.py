"""A classifier whose loss and accuracy need integer labels."""

from torch.nn.functional import cross_entropy

from tests.porting.components import TinyPointNet


class PointTransformer(TinyPointNet):
    def get_loss_acc(self, logits, labels):
        accuracy = (logits.argmax(1) == labels).float().mean()
        return cross_entropy(logits, labels.long()), 100 * accuracy
