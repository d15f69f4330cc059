"""The network sizes and training lengths that `pointmix fit --preset` selects."""

from dataclasses import dataclass
from functools import partial

from ..networks.divider import DividerSizes
from ..networks.teacher import TeacherSizes


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The architecture and training settings of both networks.

    Attributes:
        teacher: Returns the teacher's sizes for a class count.
        divider: Returns the divider's sizes for a class count.
        learning_rate: The peak learning rate.
        patch_fraction: The fraction of a cloud's patches that the teacher reads in a step.
        divider_point_count: The number of a cloud's points that the divider reads in a step.
        target_step_count: The approximate number of optimizer steps, by default.
        epoch_range: The inclusive bounds of the default number of epochs.
    """

    teacher: partial[TeacherSizes]
    divider: partial[DividerSizes]
    learning_rate: float
    patch_fraction: float
    divider_point_count: int
    target_step_count: int
    epoch_range: tuple[int, int]

    def get_epoch_count(self, cloud_count: int, batch_size: int) -> int:
        """Return the number of epochs in `epoch_range` that is nearest to `target_step_count`."""
        min_epoch_count, max_epoch_count = self.epoch_range
        epoch_count = round(self.target_step_count * batch_size / cloud_count)
        return min(max(epoch_count, min_epoch_count), max_epoch_count)


PRESETS = {
    "compact": Preset(
        teacher=partial(
            TeacherSizes,
            encoder=(32, 64, 64, 96),
            width=96,
            depth=3,
            heads=4,
            mlp=192,
            head=(128,),
            score_block=0,  # in later blocks, attention has mixed other patches into each token
        ),
        divider=partial(
            DividerSizes,
            backbone="pointnet",
            widths=(32, 64, 128),
            encoder=64,
            attention_grid=4,
            decoder=128,
            head=(128,),
        ),
        learning_rate=3e-3,
        patch_fraction=0.5,
        divider_point_count=256,
        target_step_count=3000,
        epoch_range=(20, 200),
    ),
    "published": Preset(
        teacher=partial(TeacherSizes),
        divider=partial(DividerSizes),
        learning_rate=5e-4,
        patch_fraction=1.0,
        divider_point_count=1024,
        target_step_count=90_000,
        epoch_range=(100, 300),
    ),
}
