import pytest

from watchtrain.records import tables

SCRIPT = """
    import json, sys, torch
    from fastai.basics import *
    from fastai.callback.schedule import *
    from fastai.callback.training import GradientAccumulation

    losses, rates, rows = [], [], []

    class Notes(Callback):
        order = 90

        def after_batch(self):
            if self.training:
                losses.append(self.loss.item())
                rates.append(self.opt.hypers[-1]["lr"])

        def after_epoch(self):
            rows.append(list(self.final_record))

    def learner(*callbacks):
        data = [(row, (row[0] > 0).long()) for row in torch.randn(48, 4)]
        loaders = DataLoaders(TfmdDL(data[:32], bs=8), TfmdDL(data[32:], bs=8))
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.1), torch.nn.Linear(4, 2))
        splitter = lambda model: [params(model[0]), params(model[2])]
        if sys.argv[1] == "own":
            from watchtrain.fastai import WatchtrainCallback
            callbacks += (WatchtrainCallback(),)
        loss = CrossEntropyLossFlat()
        return Learner(loaders, model, loss, splitter=splitter, metrics=accuracy, cbs=callbacks)

    learn = learner()
    learn.lr_find(end_lr=1e6, num_it=40, show_plot=False, suggest_funcs=None)
    learn.fine_tune(2, cbs=Notes())
    learn.save("model")
    learn.validate()
    learner(GradientAccumulation(16)).fit(3, start_epoch=1, cbs=Notes())
    print()
    print(json.dumps([losses, rates, rows]))
"""


@pytest.mark.parametrize("callback", ["added", "own"])
def test_fine_tuning_is_one_run_without_the_search_for_a_rate(follow, callback):
    (losses, rates, rows), run, resumed = follow(
        SCRIPT, callback, needs=["fastai"], hooked=callback == "added"
    )
    assert run.curve("loss").values.tolist() == pytest.approx(losses[:12])
    assert run.curve("lr").values.tolist() == pytest.approx(rates[:12])
    for place, name in enumerate(["train_loss", "val_loss", "val_accuracy"]):
        assert run.curve(name).values.tolist() == pytest.approx([row[place] for row in rows[:3]])
        assert run.curve(name).steps.tolist() == [4, 8, 12]
    assert (run.step, run.total_steps, run.lead.counter_total("samples")) == (12, 12, 96)
    assert run.lead.table(tables.EPOCHS)["step"].tolist() == [4, 8, 12]
    assert run.lead.table(tables.PHASES, tables.CHECKPOINT)["step"].tolist()[-1] == 12
    assert run.lead.counter_total("optimizer_seconds") > 0

    means = [(first + second) / 2 for first, second in zip(losses[12::2], losses[13::2], strict=True)]
    assert resumed.curve("loss").values.tolist() == pytest.approx(means)
    assert (resumed.curve("loss").steps.tolist(), resumed.total_steps) == ([3, 4, 5, 6], 6)
    assert not run.onsets and not resumed.onsets
