"""Segmentation of scans that are augmented and sampled on a grid before collation."""

# ruff: noqa: C408

mix_prob = 0.8
model = dict(type="Segmentor", channel_count=4, class_count=19)
final_transforms = [
    dict(type="GridSample", grid_size=0.05),
    dict(type="Collect", keys=("coord", "grid_coord", "segment"), feat=("coord", "strength")),
]
data = dict(
    num_classes=19,
    ignore_index=-1,
    train=dict(
        split="train",
        transform=[dict(type="RandomScale", low=0.9, high=1.1, factor_count=1), *final_transforms],
    ),
    val=dict(split="test", transform=final_transforms),
)
