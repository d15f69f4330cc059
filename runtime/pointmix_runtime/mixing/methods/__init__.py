"""Mixing methods: one module each, with a planning function under `register_method`.

Every module in this package is imported here, so a new method is not listed anywhere.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
