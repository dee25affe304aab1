import socket

import numpy as np
import pytest

from watchtrain.records import tables

SET_UP = """
    import json, sys, torch, deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # compiling it takes minutes
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # torch can do it on any CPU, if slowly
"""
ENGINES = """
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

        def batches(count):
            return torch.utils.data.DataLoader(torch.randn(4 * count, 4).to(model[0].weight.dtype), 4)

        def loss_of(batch):
            return torch.nn.functional.mse_loss(engine(batch).float(), torch.zeros(4, 1))

        losses = []
        for batch in batches(60):
            loss = loss_of(batch)
            engine.backward(loss)
            engine.step()
            losses.append(loss.item())
        engine.eval()
        with torch.no_grad():
            held_out.append(sum(loss_of(batch).item() for batch in batches(4)) / 4)
        engine.save_checkpoint("saved")
        return losses

    bf16 = {"bf16": {"enabled": True}}
    fp16 = {"fp16": {"enabled": True, "initial_scale_power": 18, "hysteresis": 1}}  # the first steps overflow
    held_out = []
    losses = [train(0, {}), train(1, bf16), train(2, fp16), train(2, fp16, resume=True)]
    print(json.dumps([*losses, held_out]))
"""
TRAINER = """
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    config = {
        **dict.fromkeys(["train_micro_batch_size_per_gpu", "gradient_accumulation_steps"], "auto"),
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
    }
    arguments = TrainingArguments(
        "out", max_steps=4, per_device_train_batch_size=2, gradient_accumulation_steps=2, logging_steps=1,
        report_to="none", optim="adamw_torch", deepspeed=config,
    )
    model = GPT2LMHeadModel(GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(20, (32, 6))]
    trainer = Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    assert trainer.model_wrapped.global_steps == 4  # the engine has made them
    print(json.dumps([row["loss"] for row in trainer.state.log_history if "loss" in row]))
"""


@pytest.fixture
def one_rank():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    ranks = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_SIZE": "1"}
    return {**ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "DS_ACCELERATOR": "cpu"}


def test_an_update_is_one_step_with_its_loss_unscaled(follow, one_rank):
    (plain, bf16, fp16, resumed, held_out), *runs = follow(
        SET_UP + ENGINES, needs=["deepspeed"], env=one_rank
    )
    for run, losses in zip(runs, [plain, bf16, fp16 + resumed], strict=True):
        assert run.curve("loss").values.tolist() == pytest.approx(np.reshape(losses, (-1, 2)).mean(1))
        assert run.step == len(losses) // 2
        assert run.curve("lr").values[-1] == pytest.approx(0.01)
        assert run.lead.table(tables.PHASES, tables.CHECKPOINT)["step"][-1] == run.step
        assert not run.onsets
    assert [run.curve("val_loss").values[0] for run in runs] == pytest.approx(held_out[:3], 1e-4)


def test_under_another_framework_no_step_counts_twice(follow, one_rank):
    losses, run = follow(SET_UP + TRAINER, needs=["deepspeed"], env=one_rank)
    assert run.curve("loss").values.tolist() == pytest.approx(losses, 1e-4)
    assert not run.onsets
