"""Tells from stacks that the script is making a batch, for loops whose fetches nothing times.

That is so in a DataLoader, in the user's `__next__` or `__getitem__`, and in a generator of theirs that feeds
a model: the model has been seen to run, and never inside that generator. Of any other function, the samples
show only that it takes the time outside the model. There its name has to confirm what it does.
"""

import re
from collections.abc import Iterable
from types import CodeType

from watchtrain.common import user_code

_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, which takes long to import
_LOADER_FILE = "torch/utils/data/dataloader.py"
_MODEL_FOLDERS = ("/torch/nn/", "/torch/autograd/", "/torch/optim/")
_PROTOCOL = ("__getitem__", "__next__", "__iter__")
_CONFIRMING_FUNCTIONS = r"(get|next|load|read|fetch|sample|make)_?\w*batch"
_CONFIRMING_GENERATORS = r"\w*(batch|data|load|read|stream|sample|generator)\w*"


class FetchFrames:
    def __init__(self) -> None:
        self._has_seen_model = False
        self._run_the_model: set[tuple[str, int]] = set()  # the user's functions, by file and first line

    def is_fetching(self, codes: Iterable[CodeType]) -> bool:
        """`codes` are a stack's, the innermost first."""
        in_model = False
        for code in codes:
            if code.co_filename.endswith(_LOADER_FILE):
                return True
            if any(folder in code.co_filename for folder in _MODEL_FOLDERS):
                in_model = True
                self._has_seen_model = True
            elif user_code.is_own(code.co_filename):
                function = code.co_filename, code.co_firstlineno
                if in_model:
                    self._run_the_model.add(function)
                elif function not in self._run_the_model and self._makes_batches(code):
                    return True
        return False

    def _makes_batches(self, code: CodeType) -> bool:
        name = code.co_name.lower()
        if name in _PROTOCOL:
            return True
        if code.co_flags & _GENERATOR_FLAG and name != "<genexpr>":
            return self._has_seen_model or re.fullmatch(_CONFIRMING_GENERATORS, name) is not None
        return re.fullmatch(_CONFIRMING_FUNCTIONS, name) is not None
