"""Statistics of the scores over seeds."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from .corruption_error import compute_corruption_errors
from .metrics import CORRUPTED_ACCURACY_KEY

type RunScores = Sequence[Sequence[dict[str, float]]]  # by recipe, then by seed


def summarize_scores(scores_by_recipe: RunScores) -> list[dict[str, dict[str, Any]]]:
    """Return, for each recipe, the statistics of each score over seeds. Recipe 0 is the baseline.

    Scores become percentages. If they include ModelNet-C's, the CEs and the mCE are added as
    ratios. Gains are paired by seed, because a seed fixes the initial weights, the batches and the
    few-shot episode. With one seed, `std` and `gain_error` are None.
    """
    baseline_runs = scores_by_recipe[0]

    def convert_scores(scores: dict[str, float]) -> dict[str, float]:
        percentages = {key: 100 * score for key, score in scores.items()}
        if CORRUPTED_ACCURACY_KEY not in scores:
            return percentages
        return compute_corruption_errors(scores, baseline_runs) | percentages

    converted = [[convert_scores(scores) for scores in runs] for runs in scores_by_recipe]
    return [
        {
            key: _compute_statistics([run[key] for run in runs], [run[key] for run in converted[0]])
            for key in runs[0]
        }
        for runs in converted
    ]


def _compute_statistics(values: list[float], baseline_values: list[float]) -> dict[str, Any]:
    gains = [value - baseline for value, baseline in zip(values, baseline_values, strict=True)]
    has_multiple_seeds = len(values) > 1
    return {
        "mean": fmean(values),
        "std": stdev(values) if has_multiple_seeds else None,
        "gain": fmean(gains),
        "gain_error": stdev(gains) / len(gains) ** 0.5 if has_multiple_seeds else None,
        "by_seed": values,
    }
