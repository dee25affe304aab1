import pytest

from watchtrain.common import metric_names


@pytest.mark.parametrize(
    "name", ["val_loss", "val/loss", "eval_loss", "Loss/valid", "validLoss", "test loss"]
)
def test_validation_losses_in_their_usual_spellings(name):
    assert metric_names.validation_losses(["loss", "best_val_loss", name, "val_acc"]) == [name]


def test_the_whole_loss_comes_before_its_parts():
    metrics = ["loss_cls", "loss_scale", "total_loss", "val_loss"]
    assert metric_names.training_losses(metrics) == ["total_loss", "loss_cls"]
    assert metric_names.main_loss(metrics) == "total_loss"
    assert metric_names.main_loss(["box_loss", "cls_loss"]) is None


def test_learning_rates():
    metrics = ["lr", "lr-Adam/pg1", "train/learning_rate", "x/lr0", "lr-SGD-momentum", "color"]
    assert list(filter(metric_names.is_learning_rate, metrics)) == metrics[:4]


def test_validation_and_test_metrics_are_held_out():
    metrics = ["val_acc", "Loss/test", "evalBleu", "train_loss", "value_loss", "interval", "device"]
    assert list(filter(metric_names.is_held_out, metrics)) == metrics[:3]
