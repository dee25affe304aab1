"""What is found with no hooks at all, on default settings."""

from tests.support.processes import until


def test_leaks_in_the_trainer_and_its_worker_and_validation_with_a_graph(lab):
    lab.start("""
        import time, numpy, torch, watchtrain

        class Samples(torch.utils.data.IterableDataset):
            def __iter__(self):
                self.seen = []
                while True:
                    self.seen.append(numpy.zeros(2**14))
                    yield torch.ones(2)

        def main():
            model, total = torch.nn.Linear(2, 1), 0
            watch = watchtrain.start()
            with watch.phase("validation"):
                watch.step(model(torch.ones(2)).square().sum())
            for x in watch.wrap(torch.utils.data.DataLoader(Samples(), num_workers=1)):
                loss = model(x).sum()
                loss.backward()
                total += loss
                watch.step(loss)
                time.sleep(0.02)

        if __name__ == "__main__":
            main()
    """)

    def all_found():
        findings = {
            (item["kind"], item["where"].rpartition("/")[2]): item
            for item in (lab.report() or {}).get("findings", [])
            if item["where"]
        }
        wanted = [
            ("memory-leak", "train.py:19"),
            ("memory-leak", "train.py:8"),
            ("validation-with-grad", "train.py:15"),
        ]
        return all(key in findings for key in wanted) and [findings[key] for key in wanted]

    in_trainer, in_worker, _ = until(all_found, seconds=120, every=1)
    assert in_trainer["message"].startswith("total carries")
    assert "self.seen" in in_worker["message"] and "loader worker" in in_worker["message"]
