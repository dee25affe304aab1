import importlib
import sys
import threading
import types
from importlib.machinery import ModuleSpec

from watchtrain.trainer.hooks.imports import when_imported


def test_a_module_that_another_thread_is_importing_is_acted_on_once_it_is_whole(tmp_path, monkeypatch):
    gates = types.SimpleNamespace(halfway=threading.Event(), go_on=threading.Event())
    monkeypatch.setitem(sys.modules, "gates", gates)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slow_module.py").write_text(
        "import sys\nsys.modules['gates'].halfway.set()\nsys.modules['gates'].go_on.wait()\nWriter = 7\n"
    )
    importer = threading.Thread(target=importlib.import_module, args=["slow_module"])
    importer.start()
    gates.halfway.wait()

    seen = []
    cancel = when_imported("slow_module", lambda module: seen.append(module.Writer))
    gates.go_on.set()
    importer.join()
    cancel()

    assert seen == [7]
    assert type(sys.modules.pop("slow_module").__spec__) is ModuleSpec
