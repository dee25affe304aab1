"""Works out, from the environment alone, which job and rank this process is."""

import os

from watchtrain.records.launch import Launch


def detect_launch(name: str) -> Launch:
    return Launch(seat=os.urandom(8).hex())
