"""`MixWarning`, and the counts of attempts and successes on which it is based."""

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pointmix_proto.arrays import Array

# A warning is attributed to the first stack frame outside the package, whose depth varies with the
# adapter. The separator keeps the prefix from matching sibling packages such as pointmix_cli.
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class MixWarning(UserWarning):
    """A mixer works, but mixes far fewer clouds or runs far slower than it should.

    A mixer issues the warning at most once for each of two conditions:

    - At least 256 clouds were drawn for mixing, and fewer than 25% of them found a partner.
    - Clouds keep missing the analysis cache: they change between epochs, even by rounding errors,
      or the cache loses its entries. The message gives the cause and the remedy.

    Each `collate_fn` from `Mixer.collate` counts separately, over all its DataLoader workers.
    """


class Counts(NamedTuple):
    """One row of the counter array."""

    attempt_count: int
    success_count: int
    has_warned: bool

    def is_rate_below(self, min_success_rate: float, min_attempt_count: int) -> bool:
        """Return whether there were enough attempts, and too few of them succeeded."""
        has_enough_attempts = self.attempt_count >= min_attempt_count
        return has_enough_attempts and self.success_count < min_success_rate * self.attempt_count


_ATTEMPT_COLUMN, _SUCCESS_COLUMN, _WARNED_COLUMN = range(len(Counts._fields))


@dataclass(frozen=True)
class RateCheck:
    """A rate of successes, and the warning that reports it."""

    row_index: int  # in the counter array
    summary_template: str

    def read_counts(self, counters: Any) -> Counts:
        """Return this check's row of `counters`, an array or a tensor."""
        attempt_count, success_count, has_warned = counters[self.row_index].tolist()
        return Counts(attempt_count, success_count, bool(has_warned))

    def record(self, counters: Array, *, attempt_count: int, success_count: int) -> Counts:
        """Add to this check's row of `counters`, and return the totals."""
        row = counters[self.row_index]
        previous_attempt_count, previous_success_count, has_warned = row.tolist()
        row[_ATTEMPT_COLUMN] = attempt_count = attempt_count + previous_attempt_count
        row[_SUCCESS_COLUMN] = success_count = success_count + previous_success_count
        return Counts(attempt_count, success_count, bool(has_warned))

    def warn(self, counters: Array, explanation: str) -> None:
        """Issue the warning with the current rate, unless it has been issued."""
        counts = self.read_counts(counters)
        if counts.has_warned:
            return
        # Never cleared, so a concurrent update cannot reset it.
        counters[self.row_index, _WARNED_COLUMN] = True
        rate = counts.success_count / counts.attempt_count
        summary = self.summary_template.format(rate=rate, attempt_count=counts.attempt_count)
        message = f"{summary}. {explanation}"
        warnings.warn(message, MixWarning, skip_file_prefixes=(_PACKAGE_PREFIX,))
