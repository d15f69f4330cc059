"""Classification of objects that are augmented and sampled on a grid before collation."""

# ruff: noqa: C408

mix_prob = 0
enable_amp = False
model = dict(type="Classifier", channel_count=6, class_count=40)
collect = dict(type="Collect", keys=("coord", "grid_coord", "category"), feat=("coord", "normal"))
data = dict(
    num_classes=40,
    train=dict(
        split="train",
        transform=[
            dict(type="NormalizeCoord"),
            # dict(type="CenterShift", apply_z=True),
            dict(type="RandomScale", low=0.7, high=1.5, factor_count=3),
            dict(type="RandomShift", limit=0.2),
            dict(type="GridSample", grid_size=0.05),
            collect,
        ],
    ),
    val=dict(
        split="test",
        transform=[
            dict(type="NormalizeCoord"),
            dict(type="GridSample", grid_size=0.05),
            collect,
        ],
    ),
)
