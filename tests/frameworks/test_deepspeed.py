import socket

import numpy as np
import pytest

from watchtrain.records import tables

SCRIPT = """
    import json, sys, torch, deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # compiling it takes minutes

    def train(stage, precision, resume=False):
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 1))
        optimizer = torch.optim.Adam([{"params": layer.parameters()} for layer in model], 0.01)
        config = {
            "train_micro_batch_size_per_gpu": 4,
            "gradient_accumulation_steps": 2,
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
            **precision,
        }
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
        if resume:
            engine.load_checkpoint("saved")
        losses = []
        for batch in torch.utils.data.DataLoader(torch.randn(240, 4).to(model[0].weight.dtype), 4):
            loss = engine(batch).float().square().mean()
            engine.backward(loss)
            engine.step()
            losses.append(loss.item())
        engine.save_checkpoint("saved")
        return losses

    bf16 = {"bf16": {"enabled": True}}
    fp16 = {"fp16": {"enabled": True, "initial_scale_power": 18, "hysteresis": 1}}  # the first steps overflow
    print(json.dumps([train(0, {}), train(1, bf16), train(2, fp16), train(2, fp16, resume=True)]))
"""


@pytest.fixture
def one_rank():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    ranks = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_SIZE": "1"}
    return {**ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "DS_ACCELERATOR": "cpu"}


def test_an_update_is_one_step_with_its_loss_unscaled(follow, one_rank):
    (plain, bf16, fp16, resumed), *runs = follow(SCRIPT, needs=["deepspeed"], env=one_rank)
    for run, losses in zip(runs, [plain, bf16, fp16 + resumed], strict=True):
        assert run.curve("loss").values.tolist() == pytest.approx(np.reshape(losses, (-1, 2)).mean(1))
        assert run.step == len(losses) // 2
        assert run.curve("lr").values[-1] == pytest.approx(0.01)
        assert run.lead.table(tables.PHASES, tables.CHECKPOINT)["step"][-1] == run.step
        assert not run.onsets
