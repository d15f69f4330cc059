"""Sphinx configuration for the manual and the generated reference. `make docs` builds both."""

import sys
from pathlib import Path

from pointmix import __version__

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "pointmix"
release = __version__

# The build must work offline, so it does not use intersphinx.
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_click",
    "api_reference",
    "cli_reference",
]

default_role = "code"
smartquotes = False  # It would turn the "--" of an option name into a dash.
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True  # An Attributes section may then repeat an attribute's own docstring.
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"pointmix {release}"
html_copy_source = False
html_show_copyright = False
