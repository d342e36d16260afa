"""The converters, one module for each family of ONNX ops. Importing a module registers its converters."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
