"""The docstrings that the API reference is generated from match the fields and validators."""

import inspect
import re
from dataclasses import fields
from typing import Literal, get_args, get_origin

import pytest

from pointmix_proto import limits, steps
from pointmix_proto.batch import Description
from pointmix_proto.wire.step_codec import STEP_CLASSES

STEP_FIELDS = [
    pytest.param(step_class, field, id=f"{step_class.__name__}.{field.name}")
    for step_class in (steps.Step, steps.MixingStep, steps.ObjectStep, *STEP_CLASSES.values())
    for field in fields(step_class)
]


def get_field_documentation(documented_class, field_name):
    """Return the field's entry, on one line, from the class's docstring or its nearest base's."""
    entry_pattern = rf"^    {field_name}: (.*(?:\n        .*)*)"
    for base in documented_class.__mro__:
        if match := re.search(entry_pattern, inspect.cleandoc(base.__doc__), re.MULTILINE):
            return " ".join(match[1].split())
    pytest.fail(f"the docstring of {documented_class.__name__} has no entry for {field_name}")


def parse_range(documentation):
    """Return the two numbers of the first "from LOW to HIGH" in `documentation`."""
    number_pattern = r"(-?\d+(?:\.\d+)?(?:e\+?\d+)?)"
    match = re.search(f"from {number_pattern} to {number_pattern}", documentation)
    assert match, f'no "from LOW to HIGH" in: {documentation}'
    return float(match[1]), float(match[2])


@pytest.mark.parametrize(("step_class", "field"), STEP_FIELDS)
def test_step_field_documents_its_range_options_and_default(step_class, field):
    documentation = get_field_documentation(step_class, field.name)
    description, _, default = documentation.partition(" Default: ")
    if "range" in field.metadata:
        assert parse_range(description) == field.metadata["range"]
        assert default == f"{field.default:g}."
    elif get_origin(field.type) is Literal:
        for option in get_args(field.type):
            assert f'`"{option}"`' in description
        assert default == f'`"{field.default}"`.'
    elif field.type is bool:
        assert default == f"{field.default}."


def test_one_of_documents_its_limits():
    assert f"1 to {limits.MAX_STEPS} " in get_field_documentation(steps.OneOf, "steps")
    assert parse_range(get_field_documentation(steps.OneOf, "weights")) == (
        0,
        steps.base._MAX_WEIGHT,
    )


def test_description_documents_every_field_and_limit():
    for field in fields(Description):
        assert get_field_documentation(Description, field.name)
    limit_names = re.findall(r"`(max_\w+)`", get_field_documentation(Description, "limits"))
    assert sorted(limit_names) == sorted(limits.get_limits())
