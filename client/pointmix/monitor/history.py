"""Two fixed-size summaries of the clouds that were sent. Both start as int64 zeros.

Each cloud maps to one entry by its hash, and an entry keeps the cloud with the largest hash. The
entries are therefore a uniform sample of the distinct clouds, and the same one in every epoch.
"""

import numpy as np

from pointmix_proto.arrays import Array

from .fingerprints import HASH_LIMIT

_DRIFTING = -1  # replaces the digests of a cloud that has had three


def record_versions(table: Array, signatures: Array, digests: Array) -> int:
    """Add clouds to `table`, and return how many of its clouds have had three different digests.

    A row of `table` is a signature and its first two digests. Two do not count, because a dataset
    may hold a cloud twice, or a cloud may alternate between two values and still hit the cache.
    """
    for signature, digest in zip(signatures.tolist(), digests.tolist(), strict=True):
        row = table[signature % len(table)]
        stored_signature, first_digest, second_digest = row.tolist()
        if signature > stored_signature:
            row[:] = signature, digest, 0
        elif signature == stored_signature and digest not in (first_digest, second_digest):
            row[1:] = _DRIFTING if second_digest else (first_digest, digest)
    return int(np.count_nonzero(table[:, 1] == _DRIFTING))


def record_distinct(max_digests: Array, digests: Array) -> float:
    """Add `digests` to the (M,) `max_digests`, and estimate how many distinct ones were added.

    The gap between an entry and `HASH_LIMIT` is exponentially distributed, and censored if the
    entry is empty. The maximum-likelihood estimate has a relative error of about 1 / √M.
    """
    np.maximum.at(max_digests, digests % len(max_digests), digests)
    gaps = (HASH_LIMIT - max_digests) / HASH_LIMIT
    return float(len(max_digests) * np.count_nonzero(max_digests) / gaps.sum())
