"""ModelNet-C's corruption errors, which compare a run's accuracies with the baseline's."""

from collections.abc import Sequence
from statistics import fmean

from .modelnet_c import CORRUPTIONS

MCE_KEY = "mCE"


def get_accuracy_key(corruption: str, level: int | None = None) -> str:
    """Return the key of the accuracy at one `level`, or of its mean over the levels."""
    return f"accuracy {corruption}" if level is None else f"accuracy {corruption} {level}"


def get_error_key(corruption: str) -> str:
    return f"CE {corruption}"


def compute_corruption_errors(
    scores: dict[str, float], baseline_runs: Sequence[dict[str, float]]
) -> dict[str, float]:
    """Return the mCE of one run's `scores`, and the CE of each corruption.

    A CE is the run's error rate divided by the mean error rate of `baseline_runs`. If that mean is
    0, the CE is undefined: it is omitted, and so is the mCE if no CE remains.
    """
    errors = {}
    for name in CORRUPTIONS:
        key = get_accuracy_key(name)
        if baseline_error_rate := 1 - fmean(run[key] for run in baseline_runs):
            errors[get_error_key(name)] = (1 - scores[key]) / baseline_error_rate
    return {MCE_KEY: fmean(errors.values()), **errors} if errors else {}
