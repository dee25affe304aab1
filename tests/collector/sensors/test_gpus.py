import math
import os
import time

import psutil
import pynvml
import pytest

from tests.support.fake_nvml import GIB, GPU_LOST, UNKNOWN_BYTES
from tests.support.processes import until
from watchtrain.collector import sensors
from watchtrain.collector.sensors.gpus import Gpus
from watchtrain.collector.sensors.nvml import find_devices, visible_devices
from watchtrain.records import tables
from watchtrain.records.hardware import CudaDevice, Gpu, GpuError, GpuUser
from watchtrain.records.rows import Rows

OWN, NEIGHBOUR = os.getpid(), os.getppid()
HOST_PID = 2**22 + 1  # above any process id here

pytestmark = pytest.mark.usefixtures("unpaced")


class Look:
    def __init__(self, *uuids, gpus=None):
        self.gpus = gpus or Gpus(time.time)
        records = self.gpus.read({OWN}, [CudaDevice(rank, uuid, 40 * GIB) for rank, uuid in enumerate(uuids)])
        self.rows = {
            item.label: dict(zip(item.columns[1:], item.data[1:, 0].tolist(), strict=True))
            for item in records
            if isinstance(item, Rows)
        }
        self.facts = {item.subject: item for item in records if isinstance(item, Gpu)}
        self.used = [gpu.subject for gpu in self.facts.values() if gpu.in_use]
        (self.trouble,) = (item.reason for item in records if isinstance(item, GpuError))


def test_every_field_is_read_in_its_unit(driver):
    driver.add_card("GPU-a", processes=(OWN, 6 * GIB, NEIGHBOUR, 3 * GIB))
    look = Look("GPU-a")
    assert look.rows["GPU-a"] == {
        "utilization": 0.8,
        "memory_bytes": 10 * GIB,
        "memory_limit_bytes": 39 * GIB,
        "others_memory_bytes": 3 * GIB,
        "power_watts": 250,
        "power_limit_watts": 400,
        "temperature_celsius": 61,
        "throttle_reasons": 4,
        "clock_megahertz": 1200,
        "clock_limit_megahertz": 1410,
        "processes": 2,
    }
    neighbour = GpuUser(NEIGHBOUR, psutil.Process(NEIGHBOUR).name(), 3 * GIB)
    assert (look.facts["GPU-a"], look.trouble) == (Gpu("GPU-a", 0, "NVIDIA A100", True, (neighbour,)), "")


def test_unsupported_fields_are_unknown_not_zero(driver):
    driver.set(count=1)
    driver.set(0, uuid="GPU-a")
    assert all(map(math.isnan, Look("GPU-a").rows["GPU-a"].values()))


@pytest.mark.parametrize("library", [("-DOLD_DRIVER",)], indirect=True)
def test_an_old_driver_gives_what_it_has(driver):
    driver.add_card("GPU-a", reasons=0x20)
    row = Look("GPU-a").rows["GPU-a"]
    assert (row["memory_bytes"], row["memory_limit_bytes"], row["throttle_reasons"]) == (
        11 * GIB,
        40 * GIB,
        0x20,
    )
    assert math.isnan(row["others_memory_bytes"])


def test_a_card_is_matched_by_uuid_whatever_its_number(driver, monkeypatch):
    driver.add_card("GPU-a", use=10, name="Slow")
    driver.add_card("GPU-b", use=90, name="Fast")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    look = Look("GPU-b")
    assert (look.used, look.facts["GPU-b"].number, look.rows["GPU-b"]["utilization"]) == (["GPU-b"], 1, 0.9)


def test_a_trainer_without_torch_is_found_in_the_process_list(driver):
    driver.add_card("GPU-a", processes=(NEIGHBOUR, GIB))
    driver.add_card("GPU-b", processes=(OWN, GIB))
    assert Look().used == ["GPU-b"]


@pytest.mark.parametrize(
    ("listed", "others"),
    [
        ((HOST_PID, GIB), 0),
        ((HOST_PID, GIB, HOST_PID + 1, GIB), math.nan),
        ((), math.nan),
        ((OWN, UNKNOWN_BYTES, NEIGHBOUR, UNKNOWN_BYTES), math.nan),
    ],
    ids=["the host's id", "the host's ids", "an empty list", "no sizes"],
)
def test_the_runs_own_memory_is_never_put_down_to_others(driver, listed, others):
    driver.add_card("GPU-a", processes=listed)
    assert Look("GPU-a").rows["GPU-a"]["others_memory_bytes"] == pytest.approx(others, nan_ok=True)


@pytest.mark.parametrize("told", ["GPU-two", "GPU-a"], ids=["the instance's UUID", "the board's UUID"])
def test_a_mig_instance_has_its_own_memory_and_the_boards_power(driver, monkeypatch, told):
    driver.add_card("GPU-a", mig=1, use=None, memory=None, processes=None)
    driver.set(100, uuid="MIG-one", memory=(5 * GIB, 0, GIB))
    driver.set(102, uuid="MIG-two", memory=(10 * GIB, 0, 2 * GIB))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-two")
    look = Look(told)
    row = look.rows[told]
    assert (list(look.rows), row["memory_limit_bytes"], row["power_watts"]) == ([told], 10 * GIB, 250)
    assert math.isnan(row["utilization"])


def test_a_lost_gpu_is_told_while_the_others_are_read(driver):
    driver.add_card("GPU-a")
    driver.add_card("GPU-b")
    gpus = Look("GPU-a", "GPU-b").gpus
    driver.set(0, error=GPU_LOST)
    look = Look("GPU-a", "GPU-b", gpus=gpus)
    assert (list(look.rows), look.trouble.startswith("GPU 0 is lost")) == (["GPU-b"], True)
    driver.set(0, error=None)
    assert Look("GPU-a", "GPU-b", gpus=gpus).trouble == ""


def test_another_jobs_card_is_left_out(driver):
    driver.add_card("GPU-a", error=4)
    driver.add_card("GPU-b")
    assert list(Look().rows) == ["GPU-b"]


@pytest.mark.parametrize(
    ("error", "words"), [(9, "not loaded"), (18, "differ in version"), (999, "error 999"), (None, "no GPU")]
)
def test_why_there_are_no_readings_is_told(driver, error, words):
    driver.set(error=error)
    look = Look()
    assert (look.rows, words in look.trouble, look.gpus.has_work) == ({}, True, False)


def test_an_old_binding_gives_what_it_has(driver, monkeypatch):
    """As pynvml 11.4 does, it answers in bytes, and lacks the newer names and arguments."""
    memory_info = pynvml.nvmlDeviceGetMemoryInfo
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda handle: memory_info(handle))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUUID", lambda handle: b"GPU-a")
    for name in ("NVMLLibraryMismatchError", "nvmlMemory_v2", "nvmlDeviceGetCurrentClocksEventReasons"):
        monkeypatch.delattr(pynvml, name, raising=False)
    driver.add_card("GPU-a")
    look = Look("GPU-a")
    row = look.rows["GPU-a"]
    assert (look.used, row["memory_bytes"], row["throttle_reasons"]) == (["GPU-a"], 11 * GIB, 4)


def test_hidden_gpus_are_not_read(driver, monkeypatch):
    driver.add_card("GPU-a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    look = Look()
    assert (look.rows, "CUDA_VISIBLE_DEVICES" in look.trouble) == ({}, True)


@pytest.mark.parametrize(
    ("setting", "order", "last_model", "visible"),
    [
        ("2, 0", "", "NVIDIA A100", "ca"),
        ("1,-1,2", "", "NVIDIA A100", "b"),
        ("7", "", "NVIDIA A100", ""),
        ("GPU-c", "", "NVIDIA T4", "c"),
        ("1", "PCI_BUS_ID", "NVIDIA T4", "b"),
        ("1", "", "NVIDIA T4", "abc"),
    ],
)
def test_visible_cards_follow_cudas_rules(driver, setting, order, last_model, visible):
    driver.add_card("GPU-aaa")
    driver.add_card("GPU-bbb")
    driver.add_card("GPU-ccc", name=last_model)
    cards = visible_devices(find_devices(), {"CUDA_VISIBLE_DEVICES": setting, "CUDA_DEVICE_ORDER": order})
    assert "".join(card.uuid[-1] for card in cards) == visible


def test_a_driver_that_hangs_is_told_and_read_again_when_it_answers(driver, monkeypatch):
    monkeypatch.setattr(sensors, "_DRIVER_TIMEOUT_SECONDS", 0.05)
    driver.add_card("GPU-a")
    driver.set(hang=1)
    posted = []
    running = sensors.Sensors(posted.extend, time.time)

    def told(reason):
        running.follow({0: OWN}, [])
        return any(isinstance(item, GpuError) and item.reason == reason for item in posted)

    until(lambda: told("The NVIDIA driver does not answer"))
    until(lambda: any(isinstance(item, Rows) and item.table == tables.HOST for item in posted))
    driver.set(hang=None)
    until(lambda: told(""))
