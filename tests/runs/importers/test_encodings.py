import pytest

from watchtrain.runs.feed import RunError
from watchtrain.runs.importers.growing import GrowingLog
from watchtrain.runs.sources import load

TEXTS = [
    "step,loss,précision\n1,2,0.5\n2,1,0.75\n",
    '{"step": 1, "précision": 0.5}\n{"step": 2, "précision": 0.75}\n',
    '[\n{"step": 1, "précision": 0.5},\n{"step": 2, "précision": 0.75}\n]',
]


def loaded(folder, data):
    (folder / "log").write_bytes(data)
    return load(str(folder / "log"))


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_with_a_byte_order_mark_is_read(tmp_path, text, encoding):
    assert loaded(tmp_path, f"\ufeff{text}".encode(encoding)).curve("précision").values.tolist() == [
        0.5,
        0.75,
    ]


@pytest.mark.parametrize("text", TEXTS)
def test_only_utf_8_is_read_without_a_mark_and_the_encoding_is_named_as_the_cause(tmp_path, text):
    assert loaded(tmp_path, text.encode()).curve("précision").values.tolist() == [0.5, 0.75]
    with pytest.raises(RunError, match=r"UTF-8 encoding.*pr\\xe9c"):
        loaded(tmp_path, text.encode("cp1252"))


def test_broken_utf_16_is_named_as_the_cause(tmp_path):
    with pytest.raises(RunError, match="marked as UTF-16"):
        loaded(tmp_path, "step,loss\n1,\udc00\n".encode("utf-16", "surrogatepass"))


def test_utf_16_may_stop_in_the_middle_of_a_character_and_go_on(tmp_path):
    data = TEXTS[0].encode("utf-16")
    log = GrowingLog(str(tmp_path / "log"))
    steps = []
    for stop in (len(data) - 15, len(data)):
        (tmp_path / "log").write_bytes(data[:stop])
        steps += log.read().steps.tolist()
    assert steps == [1, 2]


def test_a_character_that_is_half_written_is_no_other_encoding(tmp_path):
    data = (TEXTS[1] + '{"step": 3, "pré').encode()[:-1]
    assert loaded(tmp_path, data).step == 2
