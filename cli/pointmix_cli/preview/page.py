"""Rendering a sheet as one self-contained HTML file that needs no network."""

import base64
import hashlib
import json
from importlib import resources
from pathlib import Path
from string import Template

import numpy as np
from matplotlib.colors import to_hex

from pointmix_proto.arrays import Array

from .sheet import GENERATOR_TAG, Sheet

_MAX_STORED_COORDINATE = 32767  # coordinates are stored as int16
_MAX_PANEL_PIXELS_PER_INCH = 176


def write_html(path: Path, sheet: Sheet) -> None:
    """Write the page.

    Names are embedded as JSON and inserted as text, never as markup. The page's content security
    policy allows only page.js to run.
    """
    max_coordinate = max(np.abs(panel.xyz).max() for row in sheet.rows for panel in row.panels)
    coordinate_scale = _MAX_STORED_COORDINATE / max(1.0, float(max_coordinate))
    rows = [
        {
            "title": row.title,
            "legend": row.legend,
            "panels": [
                {
                    "caption": list(panel.caption_lines),
                    "xyz": _encode_base64((panel.xyz * coordinate_scale).round().astype("<i2")),
                    "rgb": _encode_base64((panel.colors * 255).round().astype("u1")),
                }
                for panel in row.panels
            ],
        }
        for row in sheet.rows
    ]
    legend = sheet.label_legend
    sheet_json = json.dumps(
        {
            "azimuth": sheet.view.azimuth_radians,
            "elevation": sheet.view.elevation_radians,
            "maxPanelPixels": round(_MAX_PANEL_PIXELS_PER_INCH * sheet.view.panel_inches),
            "coordinateScale": coordinate_scale,
            "legendTitle": legend.title if legend else "",
            "legendEntries": [(text, to_hex(tuple(rgb))) for text, rgb in legend.entries]
            if legend
            else [],
            "rows": rows,
        }
    )
    package_files = resources.files(__package__)
    script = package_files.joinpath("page.js").read_text("utf-8")
    page = Template(package_files.joinpath("page.html").read_text("utf-8")).substitute(
        generator=GENERATOR_TAG,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        sheet_json=sheet_json.replace("<", "\\u003c"),  # a name may contain "</script>"
    )
    path.write_bytes(page.encode())


def _encode_base64(array: Array) -> str:
    return base64.b64encode(array.tobytes()).decode()
