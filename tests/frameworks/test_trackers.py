from watchtrain.records import tables

LOOP = """
import json, torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)

def update():
    optimizer.zero_grad()
    model(torch.ones(3, 2)).square().mean().backward()
    optimizer.step()
"""
MLFLOW = """
import mlflow
mlflow.set_tracking_uri("./mlruns")
with mlflow.start_run() as started:
    for step in range(1, 4):
        update()
        mlflow.log_metric("single", step, step=100 * step)
        mlflow.log_metrics({"loss": 7.0, "several": 2 * step})
        mlflow.MlflowClient().log_metric(started.info.run_id, "by_client", 3 * step)
print("null")
"""
BASELINES = """
from stable_baselines3.common.logger import configure
logger = configure("logs", ["tensorboard"])
for step in range(1, 4):
    update()
    logger.record("rollout/ep_rew_mean", 10.0 * step)
    logger.record("time/total_timesteps", 64 * step, exclude="tensorboard")
    logger.dump(64 * step)
print("null")
"""


def test_scalars_sent_to_mlflow(follow):
    _, run = follow(LOOP + MLFLOW, needs=["mlflow"], env={"MLFLOW_ALLOW_FILE_STORE": "true"})
    found = [run.curve(name).values.tolist() for name in ("single", "several", "by_client", "logged/loss")]
    assert found == [[1, 2, 3], [2, 4, 6], [3, 6, 9], [7, 7, 7]]
    assert run.curve(tables.SCRIPT_STEP).values.tolist() == [100, 200, 300]


def test_what_stable_baselines_dumps_arrives_once(follow):
    _, run = follow(LOOP + BASELINES, needs=["stable_baselines3"])
    assert run.curve("rollout/ep_rew_mean").values.tolist() == [10, 20, 30]
    assert run.curve("time/total_timesteps").values.tolist() == [64, 128, 192]
    assert run.curve(tables.SCRIPT_STEP).values.tolist() == [64, 128, 192]
