import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.processes import until
from tests.support.streams import START, FakeHost
from tests.tui import scenes
from watchtrain.common import paths
from watchtrain.records import tables
from watchtrain.records.findings import Finding
from watchtrain.records.lifecycle import Trainer
from watchtrain.records.stacks import Site, Stack, Stacks
from watchtrain.tui.keys import HELP_GROUPS
from watchtrain.tui.panels import families


@pytest.mark.parametrize(
    ("names", "prefix", "title"),
    [
        (["loss", "val_loss"], "", "loss"),
        (["Loss/valid", "Loss/train"], "", "Loss"),
        (["train/acc/top1", "eval/acc/top1", "test/acc/top1"], "acc", "acc/top1"),
        (["trainAcc", "valAcc"], "", "trainAcc"),
        (["grad/layer1"], "grad", "grad/layer1"),
    ],
)
def test_training_and_validation_are_paired(names, prefix, title):
    (family,) = families(names)
    assert (family.prefix, family.title, len(family.members)) == (prefix, title, len(names))


def test_names_that_only_look_alike_keep_their_own_charts():
    assert len(families(["a/b", "a_b", "val", "train", "%", "?"])) == 6


def test_two_thousand_metrics_are_grouped_scrolled_and_filtered(view):
    fake = scenes.empty()
    fake.steps(5, **{f"layer{n // 20}/norm{n % 20}": float(n) for n in range(2000)})
    viewer = view(fake)
    assert "layer0  20 charts" in viewer.press("2")
    assert "layer99/norm19 1,999" in viewer.press("end")
    screen = viewer.press("/ R 4 2 / N O R M 7 enter")
    assert "layer42/norm7 847" in screen and screen.count("╭") == 1
    assert "No metric matches" in viewer.press("/ q")
    assert "layer0/norm0" in viewer.press("escape")


def test_a_finding_has_evidence_advice_source_and_stacks(view):
    screen = view(scenes.sick()).press("3")
    for text in (
        "↳ ▲ LOW-GPU",
        "✓ slowdown",
        "try num_workers=8",
        "60 ms is waiting",
        "trainer (pid 100), rank 0 · spinning",
    ):
        assert text in screen
    assert "▸ 31 │         image = Image.open" in screen and "  30 │" in screen


def test_choosing_a_finding_moves_the_charts_to_its_moment(view):
    viewer = view(scenes.sick())
    assert "step 2,000 · slowdown" in viewer.press("3 down down enter")
    assert viewer.window()[1:] == pytest.approx((1500, 2500), abs=1)


def test_earlier_bouts_of_a_finding_stay_listed(view):
    fake = scenes.healthy(epochs=1)
    first = Finding("stall", "critical", "The first hang", "", step=10, time=START + 1)
    fake.add(
        first, first._replace(cleared=START + 2), first._replace(message="The second hang", time=START + 9)
    )
    screen = view(fake).press("3")
    assert "The first hang" in screen and "The second hang" in screen


def test_a_crash_shows_its_traceback(view):
    assert 'File "/src/train.py", line 31' in view(scenes.dead()).press("3")


def test_the_time_page_follows_the_zoom(view):
    fake = scenes.empty()
    for frame, wait in ((scenes.BACKWARD, 0.0), (scenes.DECODE, 0.076)):
        for _ in range(10):
            fake.steps(10, 0.1, wait, loss=1.0)
            fake.sample(Site(frame, "", tables.TRAINING, bool(wait), False), 1.0)
    viewer = view(fake)
    assert "loss.backward()" in viewer.press("4") and "data wait    38%" in viewer.look()
    screen = viewer.press("+ +")
    assert "data wait    76%" in screen and "Image.open" in screen and "loss.backward()" not in screen


def test_a_wait_that_was_not_measured_is_not_shown_as_none(view):
    fake = scenes.empty()
    fake.steps(100, wait=np.nan, loss=1.0)
    viewer = view(fake)
    assert "wait" not in viewer.look() + viewer.press("4")


def test_the_system_page_has_each_gpu_and_who_else_is_on_it(view):
    screen = view(scenes.sick()).press("5")
    for text in (
        "GPU 0  Test Card",
        "GPU 1",
        "jupyter (pid 4242, 512 MiB)",
        "power 92 W",
        "°C",
        "4 child processes",
        "/dev/shm",
    ):
        assert text in screen


def test_the_slow_rank_is_on_top_and_leads_to_its_host(view, runs_folder):
    for node in range(2):
        ranks = range(4 * node, 4 * node + 4)
        fake = FakeHost(ranks=ranks, world_size=8, node=node, host=f"node{node}")
        fake.steps(200, 0.1, {rank: 0.08 if rank == 6 else 0.001 for rank in ranks}, loss=1.0)
        fake.add(
            Stacks(fake.now, "request", tuple(Stack(rank, 1, False, (scenes.DECODE,)) for rank in ranks))
        )
        fake.save(runs_folder)
    viewer = view("fake01")
    screen = viewer.press("6")
    assert "8 ranks on 2 nodes" in screen and "▸    6  node1" in screen
    assert "stacks of rank 6" in screen and "train.py:31 in __getitem__" in screen
    assert "node1  host 2 of 2" in viewer.press("enter")
    assert "node0  host 1 of 2" in viewer.press("h")


def test_old_stacks_say_how_old_they_are(view):
    assert re.search(
        r"trainer \(pid 100\), rank 0 · spinning.* · last sample, \d+ s old", view(scenes.sick()).press("6")
    )


def test_stacks_can_be_asked_for(view, runs_folder):
    viewer = view(scenes.empty())
    request = runs_folder / "empty" / paths.STACK_REQUEST
    viewer.press("d")
    viewer.wait_for("cannot ask for stacks")
    request.touch()
    before = request.stat().st_mtime_ns
    assert until(lambda: viewer.press("d") and request.stat().st_mtime_ns > before)


def test_the_log_is_followed_filtered_and_never_obeyed(view, tmp_path):
    output, errors, fake = tmp_path / "job.out", tmp_path / "job.err", scenes.empty()
    output.write_text(
        "".join(f"line {n}\n" for n in range(200)) + "10%\r\x1b[32m100%\x1b[0m [b]\x1b]0;x\x07\n"
    )
    fake.add(Trainer(0, 1, 100, START, output_file=str(output), error_file=str(errors)))
    viewer = view(fake)
    viewer.press("7")
    assert r"│ 100% [b]\x1b]0;x\x07" in viewer.wait_for("line 199")
    with output.open("a") as file:
        file.write("a later line\n")
    viewer.wait_for("a later line")
    assert "line 0 " in viewer.press("home") and "held" in viewer.look()
    assert viewer.press("/ 7 7 enter").count("│ line") == 2
    viewer.press("escape e")
    viewer.wait_for("cannot be read")


def test_without_an_output_file_the_log_page_says_how_to_get_one(view):
    assert "does not go to a file" in view(scenes.empty()).press("7")


def test_runs_are_listed_overlaid_and_opened(view, runs_folder):
    scenes.dead(epochs=1).save(runs_folder)
    scenes.sick(epochs=1).save(runs_folder)
    viewer = view(scenes.healthy(epochs=1))
    viewer.press("8")
    screen = viewer.wait_for("✕ failed")
    assert "▲ input-bound" in screen and "ETA" in screen
    viewer.press("/ s t a r enter a 1")
    assert "resnet50 0.4125" in viewer.wait_for("starved 0.4125")
    viewer.press("8 escape end enter")
    assert "resnet50" not in viewer.wait_for("image file is truncated")


def test_every_key_is_in_the_help_and_in_the_docs(view):
    screen = view(scenes.empty()).press("?")
    page = (Path(__file__).parents[2] / "docs" / "dashboard.md").read_text()
    for key in (key for keys in HELP_GROUPS.values() for key in keys if key.key_display):
        assert key.tooltip in screen
        assert f"| `{key.key_display}` | {key.tooltip} |" in page


def test_the_lines_around_a_blamed_one_are_read_from_an_unchanged_file(lab, view):
    source = "import watchtrain\nwatchtrain.start().step(1.0)\nratio = 1 / 0\nlogin('me', 'swordfish')\n"
    lab.train(source, status=1)
    (folder,) = [path for path in lab.runs.iterdir() if any(path.glob("*.wt"))]
    viewer = view(str(folder))
    viewer.press("3")
    assert "4 │ login('***', '***')" in viewer.wait_for("1 │ import watchtrain")


def test_the_hottest_lines_of_trainer_and_workers_are_ranked_by_their_seconds(view):
    fake = scenes.empty()
    fake.steps(200, loss=1.0)
    fake.sample(Site(scenes.BACKWARD, "", tables.TRAINING, False, False), 15.0)
    fake.sample(Site(scenes.LOOP, "", tables.TRAINING, True, False), 5.0)
    fake.sample(Site(scenes.DECODE, "", tables.TRAINING, False, True), 1.3)
    assert re.findall(r"train\.py:(\d+)", view(fake).press("4")) == ["61", "58", "31"]


@pytest.mark.parametrize("width", [60, 80, 160])
def test_a_stalled_rank_is_called_stalled_and_its_line_is_whole(view, width):
    fake = scenes.healthy(epochs=1)
    fake.add(
        Stacks(fake.now, "request", (Stack(0, 100, False, (scenes.DECODE,)),)),
        Finding("stall", "critical", "No step for a minute", "", rank=0, step=fake.step, time=fake.now),
    )
    screen = view(fake, size=(width, 24)).press("6")
    row = next(line for line in screen.splitlines() if line.startswith("▸"))
    assert "▲ stalled" in row and "train.py:31" in row and "running" not in screen


def test_a_long_table_scrolls_to_its_end_and_opens_a_row_on_a_double_click(view):
    fake = FakeHost(ranks=range(100), world_size=100)
    fake.steps(20, loss=1.0)
    viewer = view(fake, size=(80, 24))
    assert "stacks of rank 99" in viewer.press("6 end") and "▸   99" in viewer.look()
    assert "stacks of rank 97" in viewer.mouse("click", *viewer.find("  97  "))
    assert "CPU cores" in viewer.mouse("double", *viewer.find("  97  "))


def test_users_text_stays_text_in_tables_titles_and_details(view):
    text = "[b]\x1b[2J[/x][@click=app.quit]"
    fake = scenes.empty()
    fake.add(Finding("stall", "critical", text, text, evidence=(text,), step=0, time=fake.now))
    viewer = view(fake)
    assert viewer.look().count(r"[b]\x1b[2J[/x][@click=app.quit]") == 2
    assert viewer.press("3").count(r"[b]\x1b[2J[/x][@click=app.quit]") == 4
    assert "No metric matches “[/x]”" in viewer.press("/ [ / x ]")
