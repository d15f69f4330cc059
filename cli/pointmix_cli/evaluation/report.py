"""The evaluation report as Markdown tables."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from . import modelnet_c, robustness
from .corruption_error import MCE_KEY, get_accuracy_key, get_error_key
from .metrics import (
    ACCURACY_KEY,
    CATEGORY_MIOU_KEY,
    CLASS_ACCURACY_KEY,
    CORRUPTED_ACCURACY_KEY,
    INSTANCE_MIOU_KEY,
    MIXED_FRACTION_KEY,
    RETRIEVAL_KEY,
    ROBUSTNESS_KEY,
)

type Results = Sequence[dict[str, Any]]  # one entry for each recipe, starting with the baseline

_RATIO_KEYS = {MCE_KEY, *map(get_error_key, modelnet_c.CORRUPTIONS)}  # the rest are percentages
_PRIMARY_KEYS = (
    MCE_KEY,
    ACCURACY_KEY,
    RETRIEVAL_KEY,
    ROBUSTNESS_KEY,
    INSTANCE_MIOU_KEY,
    CATEGORY_MIOU_KEY,
)


def format_report(report: dict[str, Any]) -> str:
    """Return the report as Markdown, with columns aligned for a terminal."""
    results = report["results"]
    scores = results[0]["scores"]
    sections = [format_title(report), _format_recipe_table(results, get_primary_keys(report))]
    notes = ["Percent, after the last epoch."]
    if CORRUPTED_ACCURACY_KEY in scores:
        for header, get_key in (("CE", get_error_key), ("accuracy with", get_accuracy_key)):
            keys = {name: get_key(name) for name in modelnet_c.CORRUPTIONS}
            sections.append(_format_corruption_table(results, header, keys))
        notes.append("A CE is an error rate divided by the baseline's, so lower is better.")
        if not scores.keys() >= _RATIO_KEYS:
            notes.append("Where the baseline makes no error, there is no CE to average.")
    if ROBUSTNESS_KEY in scores:
        keys = {name: name for name in robustness.CORRUPTIONS}
        sections.append(_format_corruption_table(results, "accuracy with", keys))
    if len(report["seeds"]) > 1:
        notes.append(
            "Scores are ± the standard deviation over seeds, gains ± their standard error."
        )
    else:
        notes.append("One seed cannot tell a gain from chance.")
    return "\n\n".join([*sections, " ".join(notes)])


def get_primary_keys(report: dict[str, Any]) -> list[str]:
    """Return the keys of the scores that get a gain column and a panel in the plot."""
    scores = report["results"][0]["scores"]
    return [key for key in _PRIMARY_KEYS if key in scores]


def get_decimal_count(key: str) -> int:
    return 3 if key in _RATIO_KEYS else 1


def format_title(report: dict[str, Any]) -> str:
    parts = f" with {report['parts']} parts" if "parts" in report else ""
    return (
        f"{report['settings']['model']}: {report['steps']:,} steps on "
        f"{report['training_clouds']:,} clouds of {report['classes']} classes{parts}, scored on "
        f"{report['test_clouds']:,}; seeds {', '.join(map(str, report['seeds']))}"
    )


def _format_recipe_table(results: Results, primary_keys: Sequence[str]) -> str:
    secondary_keys = [CLASS_ACCURACY_KEY] if CLASS_ACCURACY_KEY in results[0]["scores"] else []
    rows = []
    for result in results:
        scores = result["scores"]
        row = [result["recipe"]]
        for key in primary_keys:
            gain = "" if result is results[0] else _format_gain(scores, key)
            row += [_format_mean(scores, key), gain]
        row += [_format_mean(scores, key) for key in secondary_keys]
        row.append(f"{scores[MIXED_FRACTION_KEY]['mean']:.0f}%")
        rows.append(row)
    headers = ["recipe"]
    for key in primary_keys:
        headers += [key, "change" if key == MCE_KEY else "gain"]
    return _format_markdown_table(rows, [*headers, *secondary_keys, MIXED_FRACTION_KEY])


def _format_corruption_table(results: Results, header: str, keys: dict[str, str]) -> str:
    """Return a table with a column for each recipe, and a row for each name and score in `keys`."""
    rows = [
        [name, *(_format_mean(result["scores"], key) for result in results)]
        for name, key in keys.items()
    ]
    return _format_markdown_table(rows, [header, *(result["recipe"] for result in results)])


def _format_mean(scores: dict[str, Any], key: str) -> str:
    if key not in scores:
        return "undefined"
    return _format_estimate(scores[key]["mean"], scores[key]["std"], key)


def _format_gain(scores: dict[str, Any], key: str) -> str:
    return _format_estimate(scores[key]["gain"], scores[key]["gain_error"], key, sign="+")


def _format_estimate(value: float, uncertainty: float | None, key: str, sign: str = "") -> str:
    number_format = f".{get_decimal_count(key)}f"
    text = format(value, sign + number_format)
    return text if uncertainty is None else f"{text} ± {uncertainty:{number_format}}"


def _format_markdown_table(rows: list[list[str]], headers: list[str]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)
