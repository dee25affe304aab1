"""Tells from a stack that it is fetching a batch, for loops whose fetches nothing times."""

import functools
import re
from types import CodeType, FrameType

from watchtrain.common import user_code

_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, which takes long to import
_LOADER_FILE = "torch/utils/data/dataloader.py"
_MODEL_FOLDERS = ("/torch/nn/", "/torch/autograd/", "/torch/optim/")
_FETCHING_FUNCTIONS = r"(get|next|load|read|fetch|sample|make)_?\w*batch|__getitem__|__next__"
_FETCHING_GENERATORS = r"\w*(batch|data|load|read|stream|sample|generator|__iter__)\w*"


def is_fetching(top: FrameType | None) -> bool:
    in_model = False
    for frame in user_code.outward(top):
        file = frame.f_code.co_filename
        if file.endswith(_LOADER_FILE):
            return True
        in_model = in_model or any(folder in file for folder in _MODEL_FOLDERS)
        # A generator with such a name may also hold the training loop itself.
        if not in_model and _makes_batches(frame.f_code):
            return True
    return False


@functools.lru_cache(maxsize=4096)
def _makes_batches(code: CodeType) -> bool:
    names = _FETCHING_GENERATORS if code.co_flags & _GENERATOR_FLAG else _FETCHING_FUNCTIONS
    return user_code.is_own(code.co_filename) and re.fullmatch(names, code.co_name.lower()) is not None
