from tests.support.fleet import write_fleet
from watchtrain.rules.all_rules import all_rules
from watchtrain.rules.engine import Engine
from watchtrain.runs.sources import load


def test_a_thousand_ranks_are_one_run_whose_slow_rank_is_found(lab):
    run = load(str(write_fleet(lab.runs, seconds=30, slow_rank=777)))
    engine, leader = Engine(all_rules()), run.hosts[0]
    fired = [finding for later in (0, 5) for finding in engine.judge(run, leader, leader.now + later)]
    assert not engine.failures
    assert [(finding.kind, finding.rank) for finding in fired] == [("straggler", 777)]
    summary = lab.report("81723")["run"]
    assert (summary["ranks"], len(summary["hosts"]), summary["steps"]) == (1024, 128, 60)
