import csv

import numpy as np
import pytest

from watchtrain.records import tables

SCRIPT = """
    import json, pathlib, sys
    import numpy as np
    from PIL import Image
    from ultralytics import YOLO, settings
    from ultralytics.data import utils

    settings.update(sync=False, tensorboard=True, mlflow=False)
    utils.check_font = lambda *_: None  # it would download one
    for folder in ("images", "labels"):
        pathlib.Path(folder).mkdir()
    for number in range(8):
        Image.fromarray(np.random.randint(255, size=(64, 64, 3), dtype="uint8")).save(f"images/{number}.png")
        pathlib.Path(f"labels/{number}.txt").write_text("0 0.5 0.5 0.6 0.6")
    data = {"path": str(pathlib.Path.cwd()), "train": "images", "val": "images", "names": ["thing"]}
    pathlib.Path("data.yaml").write_text(json.dumps(data))

    batches, updates = [], []

    def note(trainer):
        items = trainer.loss_items
        batches.append([float(part) for part in (items.values() if isinstance(items, dict) else items)])
        updates.append(trainer.ema.updates)

    def train(model, **options):
        model.add_callback("on_train_batch_end", note)
        if sys.argv[1] == "own":
            from watchtrain.ultralytics import WatchtrainCallback
            model.add_callback("on_train_start", WatchtrainCallback())
        model.train(**options)
        return model.trainer.save_dir

    options = dict(data="data.yaml", imgsz=64, batch=2, nbs=6, workers=0, plots=False, device="cpu")
    folder = train(YOLO("yolo11n.yaml"), epochs=3, warmup_epochs=1.5, save_period=1, **options)
    results = (folder / "results.csv").read_text()
    train(YOLO(folder / "weights/epoch1.pt"), resume=True)
    print(json.dumps([batches[:12], updates[:12], results]))
"""


@pytest.mark.parametrize("callback", ["added", "own"])
def test_the_loss_is_the_sum_of_the_printed_parts(follow, callback):
    (batches, updates, results), run, resumed = follow(
        SCRIPT, callback, needs=["ultralytics"], hooked=callback == "added"
    )
    ends = np.flatnonzero(np.diff([0, *updates])) + 1
    parts = np.array([group.mean(0) for group in np.split(np.array(batches), ends)[: len(ends)]])
    assert run.curve("loss").values.tolist() == pytest.approx(parts.sum(1), 1e-5)
    assert run.curve("box_loss").values.tolist() == pytest.approx(parts[:, 0], 1e-5)
    assert run.step == run.total_steps == updates[-1] < 12

    rows = list(csv.DictReader(results.splitlines()))
    printed = [sum(float(value) for name, value in row.items() if name.startswith("val/")) for row in rows]
    assert run.curve("val_loss").values.tolist() == pytest.approx(printed, 1e-4)
    assert len(run.curve("val/mAP50(B)").steps) == 3
    assert not len(run.curve("metrics/mAP50(B)").steps)  # as it goes to TensorBoard
    for table in [(tables.EPOCHS,), (tables.PHASES, tables.VALIDATION), (tables.PHASES, tables.CHECKPOINT)]:
        assert run.lead.table(*table)["step"].tolist()[:3] == updates[3::4]

    assert (resumed.curve("loss").steps[0], resumed.step) == (updates[7] + 1, resumed.total_steps)
    assert not run.onsets and not resumed.onsets
