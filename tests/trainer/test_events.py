"""A probe that breaks costs that probe, and the run says so."""

from watchtrain.records.lifecycle import CheckFailed

BREAKING = """
    import torch, watchtrain
    from watchtrain.trainer.probes.optimizer import OptimizerProbe

    calls = []
    OptimizerProbe.on_training_update = lambda *_: (calls.append(1), {}["broken"])
    watchtrain.start(auto=True)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(5):
        model(torch.ones(3, 2)).sum().backward()
        optimizer.step()
    print(len(calls))
"""


def test_a_broken_probe_is_dropped_alone_and_named_in_the_verdict(lab):
    done = lab.train(BREAKING)
    assert done.stdout == "1\n"
    assert "WATCHTRAIN_DEBUG=1" in done.stderr and "Traceback" not in done.stderr
    rank = lab.load().lead
    assert (rank.step, rank.counter_total("samples")) == (5, 15)
    assert rank.facts(CheckFailed) == [CheckFailed(0, "the checks of the optimizer", "KeyError")]
    assert "optimizer" in lab.cli("report").stdout


def test_debugging_shows_the_traceback(lab):
    errors = lab.train(BREAKING, env={"WATCHTRAIN_DEBUG": "1"}).stderr
    assert "Traceback" in errors and "KeyError: 'broken'" in errors


def test_what_a_signal_handler_raises_reaches_the_script_even_from_inside_a_hook(lab):
    done = lab.train("""
        import signal, torch, watchtrain
        from watchtrain.trainer.probes.step_parts import StepPartsProbe

        def preempt(*_):
            raise TimeoutError

        def interrupt_once(*_, pending=[1]):
            if pending and pending.pop():
                signal.raise_signal(signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, preempt)
        StepPartsProbe.on_training_backward = interrupt_once
        watchtrain.start(auto=True)
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            try:
                model(torch.ones(3, 2)).sum().backward()
                optimizer.step()
            except TimeoutError:
                print("preempted")
    """)
    assert (done.stdout, "a fault of ours" in done.stderr) == ("preempted\n", False)
    assert len(lab.load().curve("loss").values) == 4
