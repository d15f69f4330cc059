"""The papers' training schedules, as their published code has them, for `--schedule`."""

from pointmix_export.training.schedule import Schedule

PAPER_SCHEDULES = {
    "patchmix": Schedule(
        epochs=300,
        learning_rate=1e-3,
        warm_up_fraction=10 / 300,
        max_gradient_norm=10,
        label_smoothing=0,
    ),
    "patchmix-pointnet": Schedule(
        epochs=300,
        learning_rate=1e-3,
        optimizer="adam",
        weight_decay=1e-4,
        warm_up_fraction=0,
        decay="step",
        max_gradient_norm=10,
        label_smoothing=0.2,
    ),
    "mixswap": Schedule(
        epochs=500,
        learning_rate=1e-2,
        batch_size=63,
        optimizer="sgd",
        weight_decay=1e-4,
        warm_up_fraction=0,
        decay="none",
        max_gradient_norm=None,
        label_smoothing=0.2,
        group_size=3,
        has_clean_steps=True,
    ),
}
