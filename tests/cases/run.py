"""Runs the scripts in this folder under `watchtrain run`, and checks the findings: `run.py [SCRIPT…]`.

It takes many minutes, so it is no part of the suite. A script's docstring has a line for each of:

    expect: KIND [or KIND] | nothing   the warning or critical finding that it must get
    allow: KIND, …                     others that are no false alarm
    names: TEXT                        what the message or advice must mention
    ranks: N                           it is started with torchrun
    stop-after: SECONDS                it hangs, and is judged then

If any lines end in `# cause`, the finding must point at one of them.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from tests.support.processes import WATCHTRAIN, Lab, until


def findings_for(source, wishes):
    launcher = [
        "torchrun",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={wishes.get('ranks')}",
    ]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.closing(Lab(Path(folder))) as lab,
    ):
        command = [
            *WATCHTRAIN,
            "run",
            "--",
            *(launcher if "ranks" in wishes else ["python"]),
            lab.write(source),
        ]
        job = lab.spawn(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.communicate(timeout=float(wishes.get("stop-after", 180)))
            until(lambda: not lab.collectors())
        return [
            finding for finding in (lab.report() or {}).get("findings", []) if finding["severity"] != "info"
        ]


def complaints(script):
    source = script.read_text()
    wishes = dict(re.findall(r"^(expect|allow|names|ranks|stop-after): (.+)$", source, re.M))
    found = findings_for(source.replace("  # cause", ""), wishes)
    expected = wishes["expect"].split(" or ")
    hits = [finding for finding in found if finding["kind"] in expected]
    for finding in found:
        if finding not in hits and finding["kind"] not in wishes.get("allow", ""):
            yield f"false alarm, {finding['kind']}: {finding['message']}"
    if expected == ["nothing"]:
        return
    if not hits:
        yield f"no {wishes['expect']}"
        return
    causes = [f"train.py:{n}" for n, line in enumerate(source.splitlines(), 1) if line.endswith("# cause")]
    if causes and not any(str(hit["where"]).endswith(tuple(causes)) for hit in hits):
        yield f"points at {hits[0]['where']}, not {' or '.join(causes)}"
    wording = " ".join(f"{hit['message']} {hit['advice']}" for hit in hits)
    if wishes.get("names", "").lower() not in wording.lower().replace('"', "'"):
        yield f"does not name {wishes['names']}: {wording}"


if __name__ == "__main__":
    here = Path(__file__)
    scripts = [Path(name) for name in sys.argv[1:]] or sorted(set(here.parent.glob("*.py")) - {here})
    wrong = 0
    for script in scripts:
        said = "; ".join(complaints(script))
        wrong += bool(said)
        print(f"{script.stem}: {said or 'ok'}", flush=True)
    print(f"{len(scripts) - wrong} of {len(scripts)} right")
    sys.exit(bool(wrong))
