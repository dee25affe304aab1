"""A library's meter is searched for graphs, and for nothing else."""

import torch

from watchtrain.trainer.probes import variables


def test_only_the_graphs_in_a_librarys_meter_are_found(monkeypatch):
    monkeypatch.setattr(variables, "MAX_SECONDS", 60.0)
    meter_class = type("Meter", (), {"__module__": "torch.made_up", "update": lambda self, value: None})
    logger, meter = meter_class(), meter_class()
    logger.meters = {"loss": meter}
    meter.sum = torch.ones(1, requires_grad=True) * 2
    meter.window = [meter.sum * 2]
    meter.replay = [torch.ones(9)]
    found = {variable.name for variable in variables.walk(None, [logger])}
    assert {"self.meters['loss'].sum", "self.meters['loss'].window"} <= found
    assert not any("replay" in name for name in found)
