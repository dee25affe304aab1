import os
import threading

import pytest

from watchtrain.tui import driver


@pytest.fixture
def relay():
    """Types bytes, and returns what Textual would read next."""
    terminal, keyboard = os.pipe()
    textual, output = os.pipe()
    stopped, stop = os.pipe()
    thread = threading.Thread(target=driver.relay_keys, args=(terminal, output, stopped))
    thread.start()

    def relay(typed):
        os.write(keyboard, typed)
        return os.read(textual, 100)

    yield relay
    os.close(stop)
    thread.join()
    for descriptor in (terminal, keyboard, textual, output, stopped):
        os.close(descriptor)


def test_an_escape_byte_with_silence_after_it_becomes_a_whole_key(relay):
    assert relay(b"\x1b") == b"\x1b[27u"


def test_a_key_that_arrives_in_two_pieces_stays_one(relay, monkeypatch):
    monkeypatch.setattr(driver, "ESCAPE_DELAY", 60)
    assert relay(b"a\x1b") == b"a"
    assert relay(b"[D\xc3") == b"\x1b[D"
    assert relay(b"\xa9\xff") == "é".encode()
