"""Size limits of one request. Each is checked before the corresponding memory is allocated.

The `MAX_*` names are public: `get_limits` reports them in lower case.
"""

MAX_CLOUDS = 16_384
MAX_POINTS_PER_CLOUD = 4_194_304
MAX_POINTS = 16_777_216
MAX_POINT_BYTES = 256 << 20  # with the points' labels and instance ids
MIN_CHANNELS = 3
MAX_CHANNELS = 256
MAX_CLASSES = 100_000
MAX_LABEL_CELLS = 16_777_216  # B x C: a small request must not produce a huge response
MAX_PATCH_CELLS = 67_108_864  # B x G x K, for the same reason
MAX_MATCHING_CELLS = 1 << 30  # pairs x G x G x K x K, for PatchMix(matching="points")
MAX_STEPS = 16
MAX_WORK_SECONDS = 120  # estimated CPU time; a client's default timeout
MAX_MEMORY_BYTES = 3 << 30  # estimated, with the result
MAX_MAGNITUDE = 1e20  # of any channel value; leaves float32 range for the transforms

DEFAULT_CACHE_MB = 512  # about 54,000 clouds of 1,024 points, for PatchMix

MAX_REQUEST_BYTES = MAX_POINT_BYTES + 4 * MAX_LABEL_CELLS + (1 << 20)
MAX_REPLY_BYTES = 3 << 29  # scene methods return more points than they receive


def get_limits() -> dict[str, int]:
    """Return the integer `MAX_*` constants by lower-case name, as `Describe` reports them."""
    return {
        name.lower(): value
        for name, value in globals().items()
        if name.startswith("MAX_") and isinstance(value, int)
    }
