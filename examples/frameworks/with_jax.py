"""JAX and Grain: batch keys come from Grain's generator, so a restored run repeats its mixes."""

import grain
import jax
import numpy as np
import optax
from common import load_data_and_options

from pointmix import Mixer, PatchMix, Scale

optimizer = optax.adam(0.01)


def compute_loss(weights, points, soft_labels):
    first_layer, second_layer, head = weights
    pooled = (jax.nn.relu(points @ first_layer) @ second_layer).max(1)
    return optax.softmax_cross_entropy(jax.nn.standardize(pooled) @ head, soft_labels).mean()


@jax.jit
def run_training_step(weights, optimizer_state, batch):
    loss, gradients = jax.value_and_grad(compute_loss)(weights, batch["points"], batch["label"])
    updates, optimizer_state = optimizer.update(gradients, optimizer_state)
    return optax.apply_updates(weights, updates), optimizer_state, loss


if __name__ == "__main__":
    points, labels, class_count, options = load_data_and_options()
    source = [
        {"points": cloud, "label": label} for cloud, label in zip(points, labels, strict=True)
    ]

    mixer = Mixer([PatchMix(), Scale()], num_classes=class_count, address=options.address)
    dataset = grain.MapDataset.source(source).seed(0).shuffle().repeat().batch(32)
    dataset = dataset.random_map(mixer.on().random_map)
    batches = iter(dataset.to_iter_dataset(grain.ReadOptions(2, 4)))

    rng = np.random.default_rng(0)
    layer_shapes = (3, 32), (32, 64), (64, class_count)
    weights = [rng.normal(0, fan_in**-0.5, (fan_in, fan_out)) for fan_in, fan_out in layer_shapes]
    optimizer_state = optimizer.init(weights)
    for epoch in range(options.epochs):
        losses = []
        for _ in range(len(source) // 32):
            weights, optimizer_state, loss = run_training_step(
                weights, optimizer_state, next(batches)
            )
            losses.append(loss)
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}")
