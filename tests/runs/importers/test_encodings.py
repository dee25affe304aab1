import pytest

from watchtrain.runs.feed import RunError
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
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf_8_is_read_with_or_without_its_mark(tmp_path, text, encoding):
    assert loaded(tmp_path, text.encode(encoding)).curve("précision").values.tolist() == [0.5, 0.75]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    ("encoding", "cause"), [("cp1252", r"UTF-8 encoding.*pr\\xe9c"), ("utf-16", "UTF-16")]
)
def test_another_encoding_is_named_as_the_cause(tmp_path, text, encoding, cause):
    with pytest.raises(RunError, match=cause):
        loaded(tmp_path, text.encode(encoding))


def test_a_character_that_is_half_written_is_no_other_encoding(tmp_path):
    data = (TEXTS[1] + '{"step": 3, "pré').encode()[:-1]
    assert loaded(tmp_path, data).step == 2
