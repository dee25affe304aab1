"""A metric's values in a table with a row for each step. Empty cells take no room."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from watchtrain.records.rows import Floats

Indices = NDArray[np.intp]


class Column(NamedTuple):
    rows: Indices  # rising
    values: Floats
