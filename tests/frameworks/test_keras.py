import textwrap

import pytest

from watchtrain.records import tables

MODEL = """
import json, sys
import keras
import numpy as np

x = np.random.randn(44, 4).astype("float32")
y = (x[:, 0] > 0).astype("int32")
held_out = x[:20], y[:20]

def build(optimizer, **options):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.1), keras.layers.Dense(2, "softmax")])
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model
"""
FITS = """
callbacks = [keras.callbacks.ModelCheckpoint("saved.weights.h5", save_weights_only=True)]
callbacks.append(keras.callbacks.LearningRateScheduler(lambda epoch, _: 0.5 ** (epoch + 4)))
if sys.argv[1] == "own":
    from watchtrain.keras import WatchtrainCallback
    callbacks.append(WatchtrainCallback("named"))
options = dict(batch_size=8, validation_data=held_out, verbose=0, callbacks=callbacks)

model = build("adam")
first = model.fit(x, y, epochs=2, **options).history
further = model.fit(x, y, epochs=1, **options).history
tested = model.evaluate(x, y, verbose=0)

schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
scaled = keras.optimizers.SGD(schedule, loss_scale_factor=64.0, gradient_accumulation_steps=2)
resumed = build(scaled).fit(x[:32], y[:32], batch_size=8, initial_epoch=3, epochs=5, verbose=0).history
print(json.dumps([{name: first[name] + further[name] for name in first}, tested, resumed]))
"""


@pytest.mark.parametrize(
    ("backend", "callback"), [("torch", "added"), ("torch", "own"), ("jax", "added"), ("tensorflow", "own")]
)
def test_curves_equal_what_keras_prints(follow, backend, callback):
    (history, tested, resumed), run, second = follow(
        MODEL + FITS,
        callback,
        needs=["keras", backend],
        hooked=callback == "added",
        env={"KERAS_BACKEND": backend},
    )
    sizes = [8, 8, 8, 8, 8, 4]
    assert (run.curve("loss").values.reshape(3, 6) @ sizes / 44).tolist() == pytest.approx(
        history["loss"], 1e-5
    )
    for name in ("val_loss", "val_accuracy"):
        assert run.curve(name).values.tolist() == pytest.approx(history[name])
        assert run.curve(name).steps.tolist() == [6, 12, 18]
    assert run.curve("accuracy").values[-1] == pytest.approx(history["accuracy"][-1])
    assert run.curve("test_loss").values.tolist() == pytest.approx(tested[:1])
    assert run.curve("lr").values.tolist() == [1 / 16] * 6 + [1 / 32] * 6 + [1 / 16] * 6
    assert (run.step, run.total_steps, run.name) == (18, 18, "named" if callback == "own" else "train")
    for phase in (tables.VALIDATION, tables.CHECKPOINT):
        assert run.lead.table(tables.PHASES, phase)["step"].tolist()[:3] == [6, 12, 18]
    assert run.lead.table(tables.EPOCHS)["step"].tolist() == [6, 12, 18]

    assert (second.curve("loss").steps.tolist(), second.total_steps) == ([7, 8, 9, 10], 10)
    assert second.curve("loss").values.reshape(2, 2).mean(1).tolist() == pytest.approx(resumed["loss"], 1e-5)
    if backend == "torch":
        assert run.lead.counter_total("optimizer_seconds") > 0
        assert run.lead.counter_total("samples") == 3 * 44
        assert second.curve("lr").values.tolist() == pytest.approx(
            [0.1 * 0.5**n for n in (0.5, 1.5, 2.5, 3.5)]
        )
    assert not run.onsets and not second.onsets


def test_a_callback_on_the_plain_api_counts_no_step_twice(follow):
    script = """
        import watchtrain

        class Watchtrain(keras.callbacks.Callback):
            def on_train_begin(self, logs=None):
                self.watch = watchtrain.start(total_steps=self.params["steps"] * self.params["epochs"])

            def on_train_batch_end(self, batch, logs=None):
                self.watch.step(**logs)

            def on_test_begin(self, logs=None):
                self.validation = self.watch.phase("validation")
                self.validation.__enter__()

            def on_test_end(self, logs=None):
                self.validation.__exit__(None, None, None)
                self.watch.log({f"val_{name}": value for name, value in logs.items()})

            def on_train_end(self, logs=None):
                self.watch.finish()

        options = dict(batch_size=8, epochs=2, validation_data=held_out, verbose=0, callbacks=[Watchtrain()])
        print(json.dumps(build("adam").fit(x, y, **options).history))
    """
    history, run = follow(MODEL + textwrap.dedent(script), needs=["keras"], env={"KERAS_BACKEND": "torch"})
    assert (run.curve("loss").steps.tolist(), run.total_steps) == (list(range(1, 13)), 12)
    assert run.curve("loss").values[5::6].tolist() == pytest.approx(history["loss"])
    assert run.curve("val_loss").values.tolist() == pytest.approx(history["val_loss"])


def test_a_plain_loop_counts_after_a_fit_that_raised_in_validation(follow):
    script = """
        import torch

        class Failing(keras.callbacks.Callback):
            def on_test_batch_end(self, batch, logs=None):
                raise KeyboardInterrupt

        model = build("sgd", steps_per_execution=4)
        try:
            model.fit(x, y, batch_size=8, validation_data=held_out, verbose=0, callbacks=[Failing()])
        except KeyboardInterrupt:
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for _ in range(5):
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()
        print("null")
    """
    _, run = follow(MODEL + textwrap.dedent(script), needs=["keras"], env={"KERAS_BACKEND": "torch"})
    assert run.curve("loss").steps.tolist() == [4, 6, 7, 8, 9, 10, 11]
