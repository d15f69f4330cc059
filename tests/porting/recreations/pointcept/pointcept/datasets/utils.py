"""Collation by concatenation, with the end index of each cloud in `offset`."""

import torch


def collate_fn(samples):
    batch = {key: torch.cat([sample[key] for sample in samples]) for key in samples[0]}
    return batch | {"offset": batch["offset"].cumsum(0)}


def point_collate_fn(samples, mix_prob):
    """Collate an even number of samples and, with probability `mix_prob`, merge them in pairs."""
    batch = collate_fn(samples)
    return batch | {"offset": batch["offset"][1::2]} if torch.rand(()) < mix_prob else batch
