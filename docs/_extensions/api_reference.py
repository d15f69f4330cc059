"""Sphinx extension that fills the API page from `pointmix.__all__`."""

import inspect
import sys

from jinja2 import StrictUndefined, Template
from sphinx.pycode import ModuleAnalyzer

import pointmix

API_PAGE = "reference/api"


def group_public_names():
    """Return the names in `pointmix.__all__`, keyed by the section that documents them."""
    groups = {"steps": [], "exceptions": [], "classes": [], "functions": [], "constants": []}
    for name in pointmix.__all__:
        value = getattr(pointmix, name)
        if not inspect.isclass(value):
            group = "functions" if inspect.isfunction(value) else "constants"
        elif issubclass(value, pointmix.Step):
            group = "steps"
        elif issubclass(value, Exception):
            group = "exceptions"
        else:
            group = "classes"
        groups[group].append(name)
    return groups


def render_api_page(app, document_name, source):
    """Render the API page as a Jinja template before Sphinx parses it."""
    if document_name == API_PAGE:
        template = Template(source[0], undefined=StrictUndefined)
        source[0] = template.render(group_public_names())


def find_constant_docstring(name):
    """Return the docstring lines of a public constant, or [] if it has none.

    A constant's docstring exists only in the source of the module that assigns it, and autodoc
    does not follow the import from `pointmix` to that module.
    """
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("pointmix") and hasattr(module, name):
            docstrings = ModuleAnalyzer.for_module(module_name).find_attr_docs()
            if ("", name) in docstrings:
                return docstrings["", name]
    return []


def insert_constant_docstring(app, object_type, qualified_name, value, options, lines):
    """Give a constant its own docstring. By default, autodoc shows that of the value's type."""
    if object_type == "data":
        lines[:] = find_constant_docstring(qualified_name.rpartition(".")[2])


def setup(app):
    app.connect("source-read", render_api_page)
    # The lower priority number runs this handler before napoleon's.
    app.connect("autodoc-process-docstring", insert_constant_docstring, priority=400)
    return {"parallel_read_safe": True}
