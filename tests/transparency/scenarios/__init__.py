"""Scripts that print whatever watching might change. Importing a module registers its scenarios.

Imports are relative, since play.py must not put the folder that holds watchtrain on its path.
"""

from . import children, compilers, loops, process, references, user_code, validation, variables, wrapping  # noqa: F401
from .registry import SCENARIOS

__all__ = ["SCENARIOS"]
