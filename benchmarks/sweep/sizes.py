"""Each step in process, on small and large batches."""

from functools import partial

from pointmix import RECOMMENDED, ROBUST, WOLFMIX, PatchMix

from .measure import STEPS, format_mib, format_ms, make_mixer, measure_peak_bytes, time_calls

KEY = 0  # a preset then draws the same steps in every call, so its cache is warm
# Each case is (name, step, whether the cache is cold).
CASES = [(name, step, False) for name, step in STEPS.items()]
CASES += [('PatchMix(level="top")', PatchMix(prob=1, level="top"), False)]
CASES += [("RECOMMENDED", RECOMMENDED, False), ("ROBUST", ROBUST, False)]
CASES += [("WOLFMIX", WOLFMIX, False)]
CASES += [(f"{name}, cold", STEPS[name], True) for name in ("PatchMix", "MixSwap")]


def benchmark_sizes(batch_factory):
    """ms, with peak MiB in brackets. The single cloud has two donors."""
    batches = {
        "32 × 1,024": batch_factory.make_batch(),
        "1 × 1,024": batch_factory.make_batch(3),
        "512 × 256": batch_factory.make_batch(512, 256),
        "32 × 8,192": batch_factory.make_batch(32, 8192),
        "3 × 100,000": batch_factory.make_batch(3, 100_000),
        "32 × 256 to 8,192": batch_factory.make_ragged_batch(),
        "32 × 1,024, 9 channels": batch_factory.make_batch(channel_count=9),
    }
    for name, step, cold in CASES:
        row = {"step": name}
        for batch_name, (points, labels) in batches.items():
            with make_mixer(
                step, cold, normals=(3, 4, 5) if "channels" in batch_name else None
            ) as mixer:
                call = partial(mixer, points, labels, key=KEY)
                if batch_name.startswith("1 "):
                    donors = points[1:], labels[1:]
                    call = partial(mixer, points[:1], labels[:1], donors=donors, key=KEY)
                seconds = time_calls({name: call}, 0.1)[name]
                row[batch_name] = f"{format_ms(seconds)} ({format_mib(measure_peak_bytes(call))})"
        yield row


def benchmark_scaling(batch_factory):
    """Ten times the clouds or the points: the factor in time, and in brackets in memory."""
    pairs = {
        "48 to 480 clouds of 1,024": (batch_factory.make_batch(48), batch_factory.make_batch(480)),
        "12 of 1,024 to 10,240": (
            batch_factory.make_batch(12),
            batch_factory.make_batch(12, 10_240),
        ),
        "3 of 10,000 to 100,000": (
            batch_factory.make_batch(3, 10_000),
            batch_factory.make_batch(3, 100_000),
        ),
    }
    for name, step, cold in CASES:
        row = {"step": name}
        for pair_name, batches in pairs.items():
            with make_mixer(step, cold) as mixer:
                small, large = (partial(mixer, *batch, key=KEY) for batch in batches)
                seconds = time_calls({"small": small, "large": large}, 0.2)
                time_factor = seconds["large"] / seconds["small"]
                memory_factor = measure_peak_bytes(large) / measure_peak_bytes(small)
                row[pair_name] = f"{time_factor:.1f}x ({memory_factor:.1f}x)"
        yield row
