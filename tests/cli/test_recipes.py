"""Tests of parsing the `--recipe` option."""

import pytest

from pointmix import RECOMMENDED, InvalidInput, LaserMix, MixSwap, OneOf, PatchMix, PolarMix, Scale
from pointmix_cli.recipes import parse_recipe


@pytest.mark.parametrize(
    ("text", "expected_recipe"),
    [
        ("none", ()),
        ("RECOMMENDED", RECOMMENDED),
        ("RECOMMENDED, Scale()", (*RECOMMENDED, Scale())),
        ("PAPER_MIX_SWAP, Scale()", (MixSwap(prob=1, frame="keep"), Scale())),
        ("PolarMix(instance_classes=(10, 30))", (PolarMix(instance_classes=(10, 30)),)),
        ("LaserMix(bands=(4,), low=-30.5, high=+10)", (LaserMix(bands=[4], low=-30.5, high=10),)),
        (" PatchMix ", (PatchMix(),)),
        ("Scale(low=1), PatchMix(level='block')", (Scale(low=1), PatchMix(level="block"))),
        (
            "[OneOf([PatchMix, MixSwap()], weights=[3, 1])]",
            (OneOf([PatchMix(), MixSwap()], weights=[3, 1]),),
        ),
    ],
)
def test_recipe_is_parsed_as_python_syntax(text, expected_recipe):
    assert parse_recipe(text) == expected_recipe


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patchmix()", "patchmix is not one of OneOf, PatchMix"),
        ("PatchMix(level=block)", "a string needs quotes"),
        ("PatchMix(prob=2)", "from 0 to 1"),
        ("PatchMix(probability=1)", "probability"),
        ("RECOMMENDED()", "is a preset"),
        ("PatchMix(", "never closed"),
        ("PatchMix(prob=len('a'))", "len is not one of"),
    ],
)
def test_invalid_recipe_is_rejected_without_evaluation(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse_recipe(text)
