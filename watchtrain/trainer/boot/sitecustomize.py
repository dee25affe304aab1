"""`watchtrain run` puts this folder on PYTHONPATH, so that every Python below it runs this file first.

That may be any Python, with or without watchtrain installed, so the syntax here is old and plain.
"""

import os
import sys


def _stand_by():  # type: () -> None
    import importlib.util

    package = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))
    if "watchtrain" not in sys.modules:
        spec = importlib.util.spec_from_file_location("watchtrain", os.path.join(package, "__init__.py"))
        assert spec and spec.loader
        sys.modules["watchtrain"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["watchtrain"])
    importlib.import_module("watchtrain.trainer.standby").stand_by()


def _give_way():  # type: () -> None
    """Leave the search path, and run the sitecustomize that this one hides."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    del sys.modules["sitecustomize"]
    __import__("sitecustomize")  # `site` expects the ImportError if there is none


if sys.version_info >= (3, 10):  # noqa: UP036
    try:
        _stand_by()
    except Exception as error:
        sys.stderr.write("watchtrain: cannot start (" + repr(error) + "); training goes on unwatched\n")
_give_way()
