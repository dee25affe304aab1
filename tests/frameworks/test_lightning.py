import json
import sys

import pytest

from tests.support.processes import until
from watchtrain.records import tables
from watchtrain.runs.sources import load

SCRIPT = """
    import importlib, json, sys, torch
    from torch.utils.data import DataLoader

    lightning = importlib.import_module(sys.argv[1])
    losses = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            loss = self.layer(batch).square().mean()
            losses.append(loss.item())
            self.log("size", 1.5, on_step=False, on_epoch=True)
            return loss

        def validation_step(self, batch, index):
            self.layer(batch)
            self.log("val/loss", float(self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    class Manual(Model):
        def training_step(self, batch, index):
            for optimizer in self.optimizers():
                optimizer.zero_grad()
                self.manual_backward(self.layer(batch).square().mean())
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([parameter], 0.01) for parameter in self.parameters()]

    def fit(model, epochs, resume=None, **options):
        callbacks = []
        if sys.argv[2] == "own":
            from watchtrain.lightning import WatchtrainCallback
            callbacks = [WatchtrainCallback()]
        trainer = lightning.Trainer(
            max_epochs=epochs, callbacks=callbacks, logger=False, enable_progress_bar=False, **options
        )
        loaders = [DataLoader(torch.randn(count, 4), batch_size=4) for count in (20, 8)]
        trainer.fit(model, *loaders, ckpt_path=resume)
        listed = [one for one in trainer.callbacks if type(one).__name__ == "WatchtrainCallback"]
        assert len(listed) == (sys.argv[2] == "own")  # scripts index this list
        return trainer.checkpoint_callback.best_model_path

    manual = Manual()
    manual.automatic_optimization = False
    fit(manual, 3)
    saved = fit(Model(), 2, accumulate_grad_batches=2)
    fit(Model(), 3, saved, accumulate_grad_batches=2)
    print(json.dumps(losses))
"""


@pytest.mark.parametrize(("package", "callback"), [("lightning", "own"), ("pytorch_lightning", "added")])
def test_steps_validation_and_resumes(lab, package, callback):
    launcher = [sys.executable, "-m", "watchtrain", "run", "--"] if callback == "added" else []
    command = [*launcher, sys.executable, lab.write(SCRIPT), package, callback]
    done = lab.call(command, env={"WATCHTRAIN_QUIET": "1"})
    until(lambda: not lab.collectors())
    runs = [load(str(folder)) for folder in lab.runs.iterdir() if any(folder.glob("*.wt"))]
    automatic, manual = sorted(runs, key=lambda run: run.step)
    assert "watchtrain:" not in done.stderr

    batches = json.loads(done.stdout.splitlines()[-1])
    groups = [
        batches[epoch + first : epoch + min(first + 2, 5)] for epoch in (0, 5, 10) for first in (0, 2, 4)
    ]
    assert automatic.curve("loss").values.tolist() == pytest.approx(
        [sum(g) / len(g) for g in groups], rel=1e-6
    )
    assert (automatic.step, automatic.total_steps) == (9, 9)
    validation = automatic.curve("val/loss")
    assert (validation.steps.tolist(), validation.values.tolist()) == ([3, 6, 9], [0, 1, 2])
    assert automatic.curve("size").steps.tolist() == [3, 6, 9]
    assert automatic.lead.table(tables.PHASES, tables.CHECKPOINT)["step"].tolist() == [3, 6, 9]
    assert automatic.lead.table(tables.PHASES, tables.VALIDATION)["step"].tolist()[-2:] == [6, 9]
    assert (manual.step, manual.total_steps, len(manual.curve("loss_2").steps)) == (15, 15, 15)
    assert not automatic.onsets and not manual.onsets


LOGGING = """
    import json, lightning, torch
    from lightning.pytorch.tuner import Tuner

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)
            self.lr = 0.01

        def training_step(self, batch, index):
            self.log("number", self.global_step + 1.0)
            self.log("loss", 7.0)
            self.log("both", float(index), on_step=True, on_epoch=True)
            if index == 3:
                self.log("rare", 1.0, logger=False)
            return self.layer(batch).square().mean()

        def on_train_batch_end(self, *_):
            self.log("late", float(self.global_step))

        def on_train_epoch_end(self):
            self.log("at_end", float(self.current_epoch))
            self.logger.log_metrics({"direct": 1.0})

        def validation_step(self, batch, index):
            self.log_dict({"loss": 2.0, "both": 3.0})

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)

    loader = torch.utils.data.DataLoader(torch.randn(24, 4), 4)
    logger = lightning.pytorch.loggers.TensorBoardLogger("logs", default_hp_metric=False)
    trainer = lightning.Trainer(
        max_epochs=2, accumulate_grad_batches=2, logger=logger, log_every_n_steps=2, enable_progress_bar=False
    )
    model = Model()
    Tuner(trainer).lr_find(model, loader, num_training=2, update_attr=False)
    trainer.fit(model, loader, loader)
    print("null")
"""


def test_each_logged_value_arrives_once_at_its_step(follow):
    _, run = follow(LOGGING)

    def points(name):
        curve = run.curve(name)
        return list(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))

    assert points("number") == points("late") == [(step, step) for step in range(1, 7)]
    assert points("both_step") == list(enumerate([1, 3, 5, 1, 3, 5], 1))
    assert points("rare") == [(2, 1), (5, 1)]
    assert points("at_end") == [(3, 0), (6, 1)]
    for name, value in {"both_epoch": 2.5, "val_loss": 2, "val_both": 3, "direct": 1}.items():
        assert points(name) == [(3, value), (6, value)]
    assert points("logged/loss") == [(step, 7) for step in range(1, 7)]
    assert len(points("loss")) == 6 and 7 not in run.curve("loss").values
    assert run.lead.counter_total("optimizer_seconds") > 0
