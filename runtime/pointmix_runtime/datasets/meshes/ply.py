"""The reader of PLY files."""

from pathlib import Path

import numpy as np

from pointmix_proto.validation import format_value

from ..channel_names import get_axis
from ..contents import FileContents
from ..point_fields import PADDING_FIELD, Field, build_cloud, log_skipped_data, unpack_colors
from ..records import RaggedArray
from .ply_elements import ElementValues, read_elements
from .surfaces import build_mesh, has_surface


def read_ply(path: Path) -> FileContents:
    """Read a mesh or, if there are no faces, a cloud with the vertex properties."""
    elements = read_elements(path)
    vertex_values = elements["vertex"]
    scalar_fields = [
        (name, values) for name, values in vertex_values if isinstance(values, np.ndarray)
    ]
    if "face" in elements:
        faces = elements["face"][-1][1]
        if isinstance(faces, RaggedArray) and has_surface(faces):
            coordinates = [field for field in scalar_fields if get_axis(field[0])]
            (vertices,) = build_cloud(coordinates).clouds
            return build_mesh(vertices[:, :3], faces)
    return build_cloud([*unpack_colors(scalar_fields), *_convert_lists(path, vertex_values)])


def _convert_lists(path: Path, vertex_values: ElementValues) -> list[Field]:
    """Return an (N, K) field for each list property that has K values on every vertex."""
    fields = []
    for name, lists in vertex_values:
        if not isinstance(lists, RaggedArray) or name == PADDING_FIELD:
            continue
        if (lists.lengths == lists.lengths[0]).all():
            fields.append((name, lists.values.reshape(len(lists.lengths), lists.lengths[0])))
        else:
            log_skipped_data(
                path, f"the property {format_value(name)}, whose length differs between vertices"
            )
    return fields
