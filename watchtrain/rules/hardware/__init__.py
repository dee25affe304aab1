"""The rules on the limits of memory, and on how the GPUs are used."""

from watchtrain.rules.hardware import gpu_memory, gpu_use, host_memory, throttling
from watchtrain.rules.rule import Rule

RULES = (
    Rule("gpu-oom-risk", gpu_memory.check, fire_after_seconds=3.0, clear_after_seconds=15.0),
    Rule("host-oom-risk", host_memory.check, fire_after_seconds=3.0, clear_after_seconds=15.0),
    Rule("low-gpu", gpu_use.check, clear_after_seconds=10.0, every_seconds=3.0),
    Rule("throttled", throttling.check, clear_after_seconds=20.0, every_seconds=5.0),
)
