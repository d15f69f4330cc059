"""Recipes: validated sequences of steps."""

from collections.abc import Sequence

from .errors import InvalidInput
from .limits import MAX_STEPS
from .steps import MixingStep, OneOf, Step
from .validation import validate_list

Recipe = tuple[Step, ...]


def build_recipe(steps: Step | Sequence[Step | Recipe]) -> Recipe:
    """Validate a step or a list of steps and presets, and return a flat tuple of steps."""
    flattened: object = [steps] if isinstance(steps, Step) else steps
    if isinstance(flattened, list | tuple):
        groups = [item if isinstance(item, tuple) else [item] for item in flattened]
        flattened = [step for group in groups for step in group]
    recipe = validate_list("recipe", flattened, Step, MAX_STEPS, example="[PatchMix(), Scale()]")
    mixing_steps = [step for step in recipe if isinstance(step, MixingStep | OneOf)]
    if len(mixing_steps) > 1:
        names = ", ".join(type(step).__name__ for step in mixing_steps)
        raise InvalidInput(
            f"recipe may have at most one mixing step, got {names}; put them in a OneOf"
        )
    return recipe


def split_recipe(recipe: Recipe) -> tuple[Recipe, MixingStep | OneOf | None, Recipe]:
    """Return the transforms before the mixing step, that step, and the transforms after it.

    Without a mixing step, all transforms are in the last part.
    """
    for index, step in enumerate(recipe):
        if isinstance(step, MixingStep | OneOf):
            return recipe[:index], step, recipe[index + 1 :]
    return (), None, recipe


def get_mixing_steps(recipe: Recipe) -> Sequence[MixingStep]:
    """Return every mixing step that `recipe`, a result of `build_recipe`, may apply."""
    _, step, _ = split_recipe(recipe)
    if isinstance(step, OneOf):
        return step.steps
    return [step] if step else []
