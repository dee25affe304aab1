import json
import math
import sys

import pytest

from tests.support.processes import WATCHTRAIN
from watchtrain.records import tables

SCRIPT = """
    import json, sys, torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    losses = []

    class Recording(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, **options):
            result = super().compute_loss(model, inputs, return_outputs, **options)
            if not return_outputs:
                result = result * (float("nan") if self.state.global_step == 5 else 1)
                losses.append(result.item())
            return result

    def train(steps, resume):
        callbacks = []
        if sys.argv[1] == "own":
            from watchtrain.transformers import WatchtrainCallback
            callbacks = [WatchtrainCallback()]
        rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(20, (32, 6))]
        config = GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=1)
        arguments = TrainingArguments(
            "out", max_steps=steps, per_device_train_batch_size=2, gradient_accumulation_steps=2,
            eval_strategy="steps", eval_steps=2, save_steps=2, report_to="none", use_cpu=True,
        )
        trainer = Recording(
            GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows, callbacks=callbacks
        )
        listed = trainer.callback_handler.callbacks[:]
        trainer.train(resume_from_checkpoint=resume)
        assert trainer.callback_handler.callbacks == listed

    train(*json.loads(sys.argv[2]))
    print(json.dumps(losses))
"""


def test_each_steps_raw_loss_and_a_resume(lab):
    def train(launcher, callback, arguments, runs):
        lab.runs = lab.folder / runs
        done = lab.call(
            [*launcher, sys.executable, lab.write(SCRIPT), callback, json.dumps(arguments)],
            env={"WATCHTRAIN_QUIET": "1", "WATCHTRAIN_DIR": str(lab.runs)},
        )
        assert "watchtrain:" not in done.stderr
        shares = json.loads(done.stdout.splitlines()[-1])
        return lab.load(), [first + second for first, second in zip(shares[::2], shares[1::2], strict=True)]

    run, losses = train([], "own", [4, None], "first")
    assert run.curve("loss").values.tolist() == pytest.approx(losses)
    assert (run.step, run.total_steps, run.lead.counter_total("samples")) == (4, 4, pytest.approx(16, abs=2))
    assert run.curve("eval_loss").steps.tolist() == [2, 4]
    for phase in (tables.VALIDATION, tables.CHECKPOINT):
        assert run.lead.table(tables.PHASES, phase)["step"].tolist() == [2, 4]
    assert not run.onsets

    run, losses = train([*WATCHTRAIN, "run", "--"], "added", [6, True], "second")
    assert run.curve("loss").steps.tolist() == [5, 6]
    assert run.curve("loss").values.tolist() == pytest.approx(losses, nan_ok=True)
    assert math.isnan(losses[1])
