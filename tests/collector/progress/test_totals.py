"""Loops of many styles, each with the step by which its total must be known."""

import pytest

from tests.support.loop_snapshots import watch_loop

EXACT = {
    "range": (1, "for step in range(3, 200, 2): learn()"),
    "epochs": (1, """
        for epoch in range(1, 6):
            for (x,) in loader:
                learn(x)
        """),
    "functions and arguments": (1, """
        def train(args, batches):
            for i, (x,) in enumerate(batches, 1):
                learn(x)
                if args.dry_run:
                    break
        def main():
            args = types.SimpleNamespace(epochs=4, dry_run=False)
            for epoch in range(args.epochs):
                train(args, loader)
        main()
        """),
    "settings in a class and a dict": (1, """
        class Settings:
            epochs = 3
        class Trainer:
            def __init__(self):
                self.config = {"train": {"size": 8}}
            def fit(self):
                for self.epoch in range(Settings.epochs):
                    order = torch.randperm(data.size(0))
                    for at in range(0, len(order), self.config["train"]["size"]):
                        learn()
        Trainer().fit()
        """),
    "an overwritten loop variable": (1, """
        for _ in range(5):
            for x in data.split(10):
                learn(x)
                _, top = x.max(1)
        """),
    "bars around the loops": (1, """
        for epoch in trange(4, file=io.StringIO()):
            bar = tqdm(loader, desc=f"{epoch}", file=io.StringIO())
            for (x,) in bar:
                learn(x)
        """),
    "a bar around enumerate": (1, """
        for epoch in range(4):
            bar = tqdm(enumerate(loader), total=len(loader), file=io.StringIO())
            for i, (x,) in bar:
                learn(x)
        """),
    "a prefetcher": (1, """
        class Prefetcher:
            def __init__(self, loader):
                self.loader = loader
            def __len__(self):
                raise AssertionError("the script never asks")
            def __iter__(self):
                source = iter(self.loader)
                batch = next(source)
                for following in source:
                    yield batch
                    batch = following
                yield batch
        ahead = Prefetcher(loader)
        for epoch in range(5):
            for (x,) in ahead:
                learn(x)
        """),
    "while": (1, """
        step = 0
        while step < 1e2:
            learn()
            step += 1
        """),
    "counting down": (1, """
        left = 90
        while left > 0:
            left -= 1
            learn()
        """),
    "a break at the bottom": (1, """
        step, last, eval_only = 0, 80, False
        while True:
            if step == 0 and eval_only:
                break
            learn()
            step += 1
            if step > last:
                break
        """),
    "a break in an endless stream": (1, """
        for step, (x,) in enumerate(itertools.cycle(loader)):
            if step == 70:
                break
            learn(x)
        """),
    "a limit on steps, in both loops": (4, """
        step = 0
        for epoch in range(1000):
            for (x,) in loader:
                learn(x)
                step += 1
                if step >= 100:
                    break
            if step >= 100:
                break
        """),
    "a flag": (4, """
        step, done = 0, False
        while not done:
            for (x,) in loader:
                learn(x)
                step += 1
                if step == 100:
                    done = True
                    break
        """),
    "a limit that is tested between epochs": (4, """
        step = 0
        while step < 100:
            for (x,) in loader:
                learn(x)
                step += 1
        """),
    "a return at a count that a method raises": (4, """
        class Trainer:
            def __init__(self):
                self.step, self.last = 0, 100
            def advance(self):
                learn()
                self.step += 1
            def fit(self):
                for epoch in itertools.count():
                    for _ in loader:
                        self.advance()
                        if self.last and self.step >= self.last:
                            return
        Trainer().fit()
        """),
    "a limit on batches": (1, """
        for epoch in range(6):
            for i, (x,) in enumerate(loader):
                if i >= 10:
                    break
                learn(x)
        """),
    "accumulation": (4, """
        for epoch in range(8):
            for i, (x,) in enumerate(loader):
                model(x).mean().backward()
                if (i + 1) % 4 == 0:
                    optimizer.step()
                    optimizer.zero_grad()
        """),
    "accumulation with a rest": (6, """
        for epoch in range(12):
            for i, (x,) in enumerate(loader):
                model(x).mean().backward()
                if (i + 1) % 5 == 0 or i + 1 == len(loader):
                    optimizer.step()
                    optimizer.zero_grad()
        """),
    "a warm-up, then every tenth": (4, """
        for t in range(1000):
            if t > 200 and t % 10 == 0:
                learn()
        """),
    "phases": (4, """
        loaders = {"train": loader, "val": DataLoader(TensorDataset(data), 48)}
        for epoch in range(4):
            for phase in ["train", "val"]:
                model.train(phase == "train")
                for (x,) in loaders[phase]:
                    with torch.set_grad_enabled(phase == "train"):
                        loss = model(x).mean()
                        if phase == "train":
                            loss.backward()
                            optimizer.step()
        """),
    "one function for training and testing": (4, """
        def run(is_training):
            for (x,) in loader:
                with torch.set_grad_enabled(is_training):
                    loss = model(x).mean()
                if is_training:
                    loss.backward()
                    optimizer.step()
        for epoch in range(4):
            run(True)
            run(False)
        run(False)
        """),
    "a generator of batches": (45, """
        for epoch in range(10):
            for i, x in enumerate(batches(30)):
                learn(x)
        """),
    "two optimizers": (4, """
        critic = torch.nn.Linear(4, 1)
        second = torch.optim.SGD(critic.parameters(), 0.01)
        for epoch in range(4):
            for (x,) in loader:
                learn(x)
                critic(x).mean().backward()
                second.step()
        """),
    "a new optimizer in each epoch": (1, """
        for epoch in range(4):
            optimizer = torch.optim.SGD(model.parameters(), 0.1 / (epoch + 1))
            for (x,) in loader:
                learn(x)
        """),
    "a way out for a NaN": (1, """
        for step in range(80):
            learn()
            if not torch.isfinite(model.weight).all():
                break
        """),
    "a scheduler": (4, """
        schedule = lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=90)
        for x in batches(90):
            learn(x)
            schedule.step()
        """),
    "a warm-up and a decay": (4, """
        warm_up = lr_scheduler.LinearLR(optimizer, total_iters=10)
        parts = [warm_up, lr_scheduler.CosineAnnealingLR(optimizer, 80)]
        schedule = lr_scheduler.SequentialLR(optimizer, parts, [10])
        for x in batches(90):
            learn(x)
            schedule.step()
        """),
    "a partial, as Hugging Face's": (4, """
        import functools
        def decay(step, *, num_training_steps):
            return 1 - step / num_training_steps
        schedule = lr_scheduler.LambdaLR(optimizer, functools.partial(decay, num_training_steps=90))
        for x in batches(90):
            learn(x)
            schedule.step()
        """),
    "a bar that counts samples": (4, """
        with tqdm(total=900, file=io.StringIO()) as bar:
            for x in batches(90):
                learn(x)
                bar.update(10)
        """),
    "a cycle for each epoch": (1, """
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, 24)
        for epoch in range(4):
            for (x,) in loader:
                learn(x)
                schedule.step()
        """),
    "a bar for each epoch": (45, """
        for epoch in range(5):
            with tqdm(total=30, file=io.StringIO()) as bar:
                for i, x in enumerate(batches(30)):
                    learn(x)
                    bar.update()
        """),
    "a loader that no variable holds": (1, """
        for epoch in range(3):
            for (x,) in tqdm(DataLoader(TensorDataset(data), 5, drop_last=True), file=io.StringIO()):
                learn(x)
        """),
    "a property": (1, """
        class Data:
            train = property(lambda self: loader)
        source = Data()
        for epoch in range(3):
            for (x,) in source.train:
                learn(x)
        """),
    "a length that only the bar has asked for": (1, """
        class Batches:
            def __len__(self):
                return 17
            def __iter__(self):
                return batches(17)
        source = Batches()
        for epoch in range(4):
            for x in tqdm(source, file=io.StringIO()):
                learn(x)
        """),
    "no limit on steps": (4, """
        step, last = 0, math.inf
        for epoch in range(3):
            for (x,) in loader:
                learn(x)
                step += 1
                if step >= last:
                    break
        """),
    "an endless generator around a loader": (1, """
        def forever():
            while True:
                yield from loader
        for step, (x,) in zip(range(100), forever()):
            learn(x)
        """),
    "an iterator that is opened again": (1, """
        source = iter(loader)
        for step in range(1, 101):
            try:
                (x,) = next(source)
            except StopIteration:
                source = iter(loader)
                (x,) = next(source)
            learn(x)
        """),
    "micro-batches": (1, """
        for step in range(50):
            for part in data.split(32):
                model(part).mean().backward()
            optimizer.step()
        """),
    "a resumed count": (1, """
        step = 400
        for step in range(step, 480):
            learn()
        """),
    "minibatches of rollouts": (1, """
        target = None
        for update in range(6):
            for epoch in range(3):
                for start in range(0, 96, 32):
                    learn()
                if target is not None and random.random() > target:
                    break
        """),
    "chunks of each batch": (1, """
        for epoch in range(2):
            for (x,) in loader:
                for column in range(x.shape[1]):
                    learn(x)
        """),
    "an inner while": (1, """
        for epoch in range(5):
            at = 0
            while at < len(data):
                learn()
                at += 10
        """),
    "a budget of tokens": (1, """
        tokens = 0
        while tokens < 5e4:
            learn()
            tokens += 512
        """),
    "a bar's own count": (4, """
        bar = tqdm(total=70, file=io.StringIO())
        while bar.n < bar.total:
            learn()
            bar.update()
        """),
    "a count worked out from the epoch": (4, """
        def fit():
            for epoch in range(100):
                for i, (x,) in enumerate(loader):
                    step = epoch * len(loader) + i
                    if step >= 90:
                        return
                    learn(x)
        fit()
        """),
    "a break that else passes on": (4, """
        step = 0
        for epoch in range(1000):
            for (x,) in loader:
                learn(x)
                step += 1
                if step >= 100:
                    break
            else:
                continue
            break
        """),
    "a count that each epoch hands back": (25, """
        def train(step):
            for (x,) in loader:
                learn(x)
                step += 1
                if step >= 100:
                    break
            return step
        step = 0
        for epoch in range(1000):
            step = train(step)
            if step >= 100:
                break
        """),
    "the epoch as a label": (1, """
        def train(batches, epoch):
            bar = tqdm(batches, f"epoch {epoch}", file=io.StringIO())
            for (x,) in bar:
                learn(x)
        for epoch in range(3):
            train(loader, epoch)
        """),
}  # fmt: skip

ROUGH = {
    "a generator and no count": """
        for epoch in range(30):
            for x in batches(20):
                learn(x)
        """,
    "skipped batches": """
        for epoch in range(12):
            for (x,) in loader:
                if random.random() < 0.05:
                    continue
                learn(x)
        """,
    "a critic's inner loop": """
        for step in range(60):
            for _ in range(5):
                learn()
            learn()
        """,
    "a scheduler that counts epochs": """
        schedule = lr_scheduler.PolynomialLR(optimizer, total_iters=12)
        for epoch in batches(12):
            for (x,) in loader:
                learn(x)
            schedule.step()
        """,
    "a limit that the epochs never reach": """
        def fit():
            step = 0
            for epoch in range(4):
                for i, x in enumerate(batches(30)):
                    learn(x)
                    step += 1
                    if step >= 100_000:
                        return
        fit()
        """,
    "two loaders in a row": """
        for epoch in range(8):
            for (x,) in itertools.chain(loader, loader):
                learn(x)
        """,
    "two inner loops": """
        for epoch in range(8):
            for (x,) in loader:
                learn(x)
            for (x,) in loader:
                learn(x)
        """,
    "episodes within a budget of steps": """
        step = 0
        while step < 300:
            for t in range(1000):
                learn()
                step += 1
                if random.random() < 0.1 or step >= 300:
                    break
        """,
    "a limit that only the inner loop obeys": """
        step = 0
        for epoch in range(6):
            for (x,) in loader:
                learn(x)
                step += 1
                if step >= 60:
                    break
        """,
    "two methods": """
        class Trainer:
            def warm_up(self):
                for step in range(10):
                    learn()
            def train(self):
                for step in range(200):
                    learn()
        trainer = Trainer()
        trainer.warm_up()
        trainer.train()
        """,
    "two stages": """
        for step in range(20):
            learn()
        for step in range(100):
            learn()
        """,
    "two calls": """
        def fit(steps):
            for step in range(steps):
                learn()
        fit(20)
        fit(100)
        """,
}

UNKNOWN = {
    "patience": """
        waited = 0
        for epoch in range(1000):
            for (x,) in loader:
                learn(x)
            if epoch < 2:
                waited = 0
            else:
                waited += 1
            if waited >= 5:
                break
        """,
    "an early stopper": """
        class Stopper:
            def __init__(self):
                self.calls, self.stop = 0, False
            def note(self):
                self.calls += 1
                self.stop = self.calls > 4
        stopper = Stopper()
        for epoch in trange(1000, file=io.StringIO()):
            for (x,) in loader:
                learn(x)
            stopper.note()
            if stopper.stop:
                break
        """,
    "a goal": """
        loss = 1.0
        for step in range(100_000):
            learn()
            loss *= 0.95
            if loss < 0.01:
                break
        """,
    "a time limit": """
        began = time.process_time()
        while time.process_time() - began < 0.05:
            learn()
        """,
    "episodes that grow": """
        for episode in range(30):
            for t in itertools.count():
                learn()
                if random.random() < 1 / (3 + episode):
                    break
        """,
    "stages whose lengths are passed on": """
        def fit(steps):
            for step in range(steps):
                learn()
        for stage in [{"steps": 10}, {"steps": 100}]:
            length = stage["steps"]
            fit(length)
        """,
    "an exception that ends it": """
        try:
            for step in range(1000):
                learn()
                if random.random() < 0.1:
                    raise StopIteration
        except StopIteration:
            pass
        """,
    "a curriculum": """
        for stage in range(1, 12):
            for step in range(stage * 10):
                learn()
        """,
}


@pytest.mark.parametrize("style", EXACT)
def test_the_total_is_exact_from_an_early_step(tmp_path, style):
    known_by, source = EXACT[style]
    watched = watch_loop(tmp_path, source)
    later = {step: length.total_steps for step, length in watched.lengths.items() if step >= known_by}
    assert set(later.values()) == set(watched.totals.values()) == {watched.steps}, later


@pytest.mark.parametrize("style", ROUGH)
def test_a_total_that_must_be_learnt_is_never_far_off(tmp_path, style):
    watched = watch_loop(tmp_path, ROUGH[style])
    assert watched.totals
    assert watched.totals == pytest.approx(dict.fromkeys(watched.totals, watched.steps), rel=0.1)


@pytest.mark.parametrize("style", UNKNOWN)
def test_no_total_is_given_for_an_end_that_cannot_be_foreseen(tmp_path, style):
    watched = watch_loop(tmp_path, UNKNOWN[style])
    assert watched.snapshots
    assert watched.totals == {}


def test_early_stopping_leaves_the_length_of_an_epoch(tmp_path):
    lengths = watch_loop(tmp_path, UNKNOWN["patience"]).lengths.values()
    assert {(length.epoch_steps, length.first_epoch_step) for length in lengths} == {(24, 0)}


def test_a_sweeps_loop_is_not_the_runs(tmp_path):
    source = """
        for trial in range(5):
            model = torch.nn.Linear(4, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for step in range(30):
                learn()
            if trial == 0:
                break
        """
    assert set(watch_loop(tmp_path, source).totals.values()) == {30}


def test_folds_that_reset_one_model_are_trials(tmp_path):
    source = """
        for fold in range(5):
            model.reset_parameters()
            optimizer = torch.optim.SGD(model.parameters(), 0.01)
            for step in range(10):
                learn()
        """
    totals = watch_loop(tmp_path, source).totals
    assert totals[1] == 10
    assert totals[max(totals)] == 50  # here the run goes on through all the folds


def test_a_loop_over_models_is_not_the_runs(tmp_path):
    source = """
        for model in [model] * 3:
            for step in range(30):
                learn()
        """
    assert watch_loop(tmp_path, source).totals[1] == 30


def test_a_look_runs_none_of_the_scripts_code(tmp_path):
    source = """
        class Loud(dict):
            def __getattribute__(self, name):
                if name != "steps":
                    calls.append(name)
                return 40
            def __len__(self):
                calls.append("len")
            def items(self):
                calls.append("items")
        class Sized:
            __iter__ = __len__ = property(lambda self: calls.append("property"))
        def main():
            loud, sized, seen = Loud(steps=40), Sized(), locals()
            for step in range(loud.steps):
                learn()
            assert not calls and "step" not in seen
        calls = []
        main()
        """
    assert set(watch_loop(tmp_path, source).totals.values()) == {40}
