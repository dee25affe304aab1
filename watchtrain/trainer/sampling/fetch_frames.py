"""Tells from a stack that it is fetching a batch, for loops whose fetches nothing times.

The evidence is the time that is sampled in one function of the user's, outside the model. That the function
makes batches shows in its protocol, or is confirmed by its name.
"""

import functools
import re
from collections.abc import Iterable
from types import CodeType

from watchtrain.common import user_code

_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, which takes long to import
_LOADER_FILE = "torch/utils/data/dataloader.py"
_MODEL_FOLDERS = ("/torch/nn/", "/torch/autograd/", "/torch/optim/")
_FETCHING_FUNCTIONS = r"(get|next|load|read|fetch|sample|make)_?\w*batch|__getitem__|__next__"
_FETCHING_GENERATORS = r"\w*(batch|data|load|read|stream|sample|generator|__iter__)\w*"


def is_fetching(codes: Iterable[CodeType]) -> bool:
    """`codes` are a stack's, the innermost first."""
    in_model = False
    for code in codes:
        if code.co_filename.endswith(_LOADER_FILE):
            return True
        in_model = in_model or any(folder in code.co_filename for folder in _MODEL_FOLDERS)
        # Such a generator may also hold the training loop itself.
        if not in_model and _makes_batches(code):
            return True
    return False


@functools.lru_cache(maxsize=4096)
def _makes_batches(code: CodeType) -> bool:
    names = _FETCHING_GENERATORS if code.co_flags & _GENERATOR_FLAG else _FETCHING_FUNCTIONS
    return user_code.is_own(code.co_filename) and re.fullmatch(names, code.co_name.lower()) is not None
