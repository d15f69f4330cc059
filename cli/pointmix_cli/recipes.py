"""Parsing of recipes in Python syntax from the command line: "PatchMix(prob=1), Scale()"."""

import ast
from typing import Any

from pointmix_proto import presets
from pointmix_proto.errors import InvalidInput
from pointmix_proto.recipe import Recipe, build_recipe
from pointmix_proto.validation import format_value
from pointmix_proto.wire.step_codec import STEP_CLASSES


def parse_recipe(text: str) -> Recipe:
    """Parse preset names and steps with literal arguments, without executing any code.

    "none" and the empty string give the empty recipe. Invalid `text` raises `InvalidInput`.
    """
    step_classes = {step_class.__name__: step_class for step_class in STEP_CLASSES.values()}

    def convert_node(node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in presets.PRESETS_BY_NAME:
                return presets.PRESETS_BY_NAME[name]
            case ast.Call(ast.Name(name)) if name in presets.PRESETS_BY_NAME:
                raise ValueError(f"{name} is a preset, and takes no parentheses or arguments")
            case ast.Name(name) if name in step_classes:
                return step_classes[name]()
            case ast.Call(ast.Name(name), arguments, keywords) if name in step_classes:
                return step_classes[name](
                    *map(convert_node, arguments),
                    **{str(keyword.arg): convert_node(keyword.value) for keyword in keywords},
                )
            case ast.Name(name) | ast.Call(ast.Name(name)):
                valid_names = ", ".join([*step_classes, *presets.PRESETS_BY_NAME])
                raise ValueError(f"{name} is not one of {valid_names}; a string needs quotes")
            case ast.List(items) | ast.Tuple(items):
                return [convert_node(item) for item in items]
        return ast.literal_eval(node)

    if text.strip().lower() in ("", "none"):
        return ()
    try:
        return build_recipe(convert_node(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, TypeError) as error:
        raise InvalidInput(
            f"invalid recipe {format_value(text)}, expected steps such as "
            f"'PatchMix(prob=1), Scale()': {error}"
        ) from error
