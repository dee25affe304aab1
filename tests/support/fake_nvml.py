"""Builds `fake_nvml.c`, and writes the files from which it answers."""

import shutil
import subprocess
from pathlib import Path

import pytest

GIB = 2**30
GPU_LOST = 15
UNKNOWN_BYTES = 2**64 - 1


def build(folder, *flags):
    if not shutil.which("gcc"):
        pytest.skip("the fake NVML needs gcc")
    library, source = folder / "libnvidia-ml.so.1", Path(__file__).with_suffix(".c")
    subprocess.run(["gcc", "-shared", "-fPIC", *flags, "-o", library, source], check=True)
    return library


class Driver:
    def __init__(self, library, folder):
        self.folder, self.count = folder, 0
        folder.mkdir()
        self.env = {
            "FAKE_NVML": str(folder),
            "LD_LIBRARY_PATH": str(library.parent),
            "CUDA_VISIBLE_DEVICES": None,
        }
        self.set(count=0)

    def add_card(self, uuid, **answers):
        usual = {
            "uuid": uuid,
            "name": "NVIDIA A100",
            "use": 80,
            "memory": (40 * GIB, GIB, 10 * GIB),  # total, the driver's reserve, used
            "milliwatts": 250_000,
            "most_milliwatts": 400_000,
            "celsius": 61,
            "clock": 1200,
            "most_clock": 1410,
            "reasons": 4,
            "processes": (),  # an id and its bytes for each
        }
        self.set(self.count, **usual | answers)
        self.count += 1
        self.set(count=self.count)

    def set(self, device=None, **answers):
        """None takes an answer away."""
        for name, value in answers.items():
            path = self.folder / (name if device is None else f"{device}.{name}")
            if value is None:
                path.unlink(missing_ok=True)
            else:
                draft = self.folder / "draft"
                draft.write_text(" ".join(map(str, value)) if isinstance(value, tuple) else str(value))
                draft.replace(path)
