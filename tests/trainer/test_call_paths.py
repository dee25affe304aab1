"""The calls below a line, from real stacks through a made-up library."""

import importlib
import sys
import textwrap
import threading
from functools import partial

import pytest
import torch

from watchtrain.common import user_code
from watchtrain.trainer.sampling import functions
from watchtrain.trainer.sampling.call_paths import MAX_CALLS
from watchtrain.trainer.sampling.sampler import Sampler

LIBRARY = """
    import torch

    def guarded(function):
        def error_handler(*args, **kwargs):
            return function(*args, **kwargs)
        return error_handler

    class Layer(torch.nn.Module):
        def forward(self, look):
            return look()

    class Learner:
        @guarded
        def fit(self, look):
            return self._loop(look)

        @torch.no_grad()
        def _loop(self, look):
            return self.one_batch(look)

        @staticmethod
        def one_batch(look):
            return torch.nn.Sequential(torch.nn.Identity(), Layer())(look)

        @torch.no_grad()
        def __call__(self, loader):
            return next(iter(loader))

    class Transform(torch.nn.Module):
        def forward(self, look):
            return self.transform(look)

        def kernel(self, look):
            return look()

    class Blur(Transform):
        def transform(self, look):
            return self.kernel(look)

    class Compose:
        def __call__(self, look):
            return Blur()(look)

    class Folder:
        def __init__(self, look, transform):
            self.look, self.transform = look, transform

        def __getitem__(self, index):
            self.transform(self.look)
            return 0

    def plain(look):
        return look()

    def walk(depth, look):
        return visit(depth, look) if depth else look()

    def visit(depth, look):
        return walk(depth - 1, look)

    def set_up():
        import made_up_extra
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    chain = "".join(f"def f{n}(look): return f{n + 1}(look)\n" for n in range(40)) + "f40 = plain\n"
    (folder / "made_up.py").write_text(textwrap.dedent(LIBRARY) + chain)
    (folder / "made_up_extra.py").write_text("import made_up\nmade_up.plain(made_up.look)\n")
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("made_up")
    for name in ("made_up", "made_up_extra"):
        sys.modules.pop(name, None)


def site_of(work, fetching=False):
    """`work` is given a function to call at the bottom of the stack. That one leaves no frame of ours."""
    sampler = Sampler(worker=False)
    thread = threading.get_ident()
    work(partial(sampler.sample, thread, "training", fetching))
    ((site, _),) = sampler.report(thread).seconds
    return site


def names(site):
    return [call.name for call in site.path]


def test_decorators_and_torchs_plumbing_are_left_out(library):
    site = site_of(lambda look: library.Learner().fit(look))
    assert names(site) == ["Learner.fit", "Learner.one_batch", "Layer.forward"]
    assert (site.call, site.frame.file, site.path[0].library) == ("Learner.fit", __file__, "made_up")


def test_recursion_and_depth_do_not_make_paths_without_end(library):
    assert names(site_of(lambda look: library.walk(30, look))) == ["made_up.walk"]
    deep = names(site_of(lambda look: library.f0(look)))
    assert (len(deep), deep[0], deep[-1]) == (MAX_CALLS, "made_up.f0", "made_up.plain")


def test_an_import_below_a_call_reads_as_an_import(library):
    def work(look):
        library.look = look
        library.set_up()

    site = site_of(work)
    assert (site.call, names(site)) == ("import made_up_extra", ["made_up.set_up", "import made_up_extra"])


class Jitter:
    def __call__(self, look):
        return self.helper(look)

    def helper(self, look):
        return look()


def test_the_transform_is_the_innermost_callable_object_inside_the_loader(library):
    def transform_with(transform):
        def work(look):
            library.Learner()(torch.utils.data.DataLoader(library.Folder(look, transform), sampler=[0]))

        return site_of(work, fetching=True).transform

    assert transform_with(library.Compose()) == "Blur"
    assert transform_with(Jitter()) == "Jitter"
    assert transform_with(library.plain) == ""


def test_a_method_finds_its_class_without_a_qualified_name(library):
    def class_of(function):
        return functions.defining_class(function.__code__, vars(library))

    learner = library.Learner
    hidden = learner.fit.__closure__[0].cell_contents
    assert {class_of(one) for one in (hidden, learner.one_batch, learner._loop.__wrapped__)} == {learner}
    assert class_of(library.Layer.forward) is library.Layer
    assert class_of(library.plain) is None


@pytest.mark.parametrize(
    ("file", "own"),
    [
        ("/scratch/cache/ab/cab" + "x" * 49 + ".py", False),
        ("/scratch/moved/anything.py", False),
        ("/scratch/moved_too/train.py", True),
        ("<eval_with_key>.7", False),
        ("fx_generated_1a2b.py", False),
        ("/data/hf/modules/transformers_modules/org/model/modeling.py", False),
        ("/home/me/.cache/torch/hub/org_repo_main/hubconf.py", False),
        ("/project/models/net.py", True),
    ],
)
def test_generated_files_are_not_the_users(monkeypatch, file, own):
    monkeypatch.setenv("TRITON_CACHE_DIR", "/scratch/moved")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "/project")  # it holds the script too
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "/project/train.py", raising=False)
    assert user_code.is_own.__wrapped__(file) == own
