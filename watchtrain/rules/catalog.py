"""Every rule: each family's module lists its own as `RULES`."""

import importlib
import pkgutil

import watchtrain.rules
from watchtrain.rules.rule import Rule


def all_rules() -> list[Rule]:
    modules = pkgutil.iter_modules(watchtrain.rules.__path__, "watchtrain.rules.")
    return [rule for module in modules for rule in getattr(importlib.import_module(module.name), "RULES", ())]
