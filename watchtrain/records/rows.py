"""A table's rows, as readers and the collector hold them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Rows(NamedTuple):
    table: str
    rank: int | None
    label: str
    columns: tuple[str, ...]
    data: Floats  # one array row for each column
