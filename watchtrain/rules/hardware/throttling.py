"""`throttled`: a GPU lowers its clock to protect itself. The power cap is ordinary under load."""

from collections.abc import Iterator

import numpy as np

from watchtrain.common import formatting
from watchtrain.records.findings import Finding
from watchtrain.rules.hardware.gpus import TrainingTime, gpus_in_use
from watchtrain.rules.rule import Context

_KIND = "throttled"
# The bits of NVML's nvmlClocksEventReasons.
_HARDWARE_SLOWDOWN = 0x8
_SOFTWARE_THERMAL = 0x20
_HARDWARE_THERMAL = 0x40
_POWER_BRAKE = 0x80
_HOT = _SOFTWARE_THERMAL | _HARDWARE_THERMAL
_HARMFUL = _HOT | _HARDWARE_SLOWDOWN | _POWER_BRAKE
# Judgements: the share of readings that must show a harmful reason, for a finding to fire and to stay.
_FIRES_AT = 0.5
_CLEARS_AT = 0.25
# Also a judgement: a GPU that still runs at this share of its top clock has lost too little to mention.
_HARMLESS_CLOCK_SHARE = 0.9


def check(context: Context) -> Iterator[Finding]:
    gpus = [] if context.final else gpus_in_use(context)
    training = TrainingTime(context) if gpus else None
    for gpu in gpus:
        readings = gpu.readings
        if training is None or (rows := training.latest(readings)) is None:
            continue
        reasons = np.fmax(readings["throttle_reasons"][rows], 0).astype(int) & _HARMFUL
        share = np.count_nonzero(reasons) / len(rows)
        if share < (_CLEARS_AT if (_KIND, gpu.uuid) in context.firing else _FIRES_AT):
            continue
        clock = readings["clock_megahertz"][rows].mean()
        fastest = readings.last("clock_limit_megahertz")
        if fastest and clock >= _HARMLESS_CLOCK_SHARE * fastest:
            continue
        evidence = [f"Its clock was held down in {formatting.percent(share)} of the latest readings."]
        if fastest and clock > 0:
            evidence.append(f"It runs at {clock:,.0f} of {fastest:,.0f} MHz.")
        cause, advice = _cause(int(np.bitwise_or.reduce(reasons)), readings.last("temperature_celsius"))
        message = f"{gpu.name} is slowed {cause}"
        yield Finding(_KIND, "warning", message, advice, evidence=tuple(evidence), subject=gpu.uuid)


def _cause(reasons: int, celsius: float | None) -> tuple[str, str]:
    move = "On a cluster, tell the administrators and exclude this node."
    if reasons & _HOT:
        heat = "" if celsius is None else f", at {celsius:.0f} °C"
        return f"by heat{heat}", f"Check its fans and airflow. {move}"
    if reasons & _POWER_BRAKE:
        return "by the power supply's brake", f"Check the power supply and the GPU's cables. {move}"
    return "by its own hardware protection", f"Check its cooling and power supply. {move}"
