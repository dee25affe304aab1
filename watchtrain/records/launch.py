"""What a trainer hands to the collector that it starts: descriptors, variables and its job."""

from typing import NamedTuple

# The socket that the trainer has bound, as the first descriptor after the standard three.
LISTENER_DESCRIPTOR = 3
# The job's standard error waits here until the collector is up, so a Python that cannot start stays silent.
ERRORS_DESCRIPTOR = 4
# Holds the user's own PYTHON* variables, which the collector puts back once it has started.
USERS_VARIABLES = "WATCHTRAIN_USERS_VARIABLES"


class Launch(NamedTuple):
    """A trainer hands this to the collector that it starts, which works out the run's id.

    Times are on the monotonic clock of the trainer's machine.
    """

    collector_key: str  # equal for the ranks that share one collector, and for nothing else while it lives
    rank: int = 0
    world_size: int = 1
    node: int = 0
    attempt: int = 0  # given by the collector's claim
    job: str | None = None
    run_key: str = ""  # equal for launches that might join or continue one run; "" if none can
    launch_key: str = ""  # equal on each node of a launch, and maybe of the next; "" if there is one node
    launcher: str = ""  # the process that started this node's ranks
    agent: int = 0  # the launcher's process id, if it restarts ranks that fail
    step: str = ""  # Slurm's JOB.STEP, if the ranks are its tasks
    requeues: int | None = None  # None where the scheduler does not count them
    command: str = ""  # a digest, as is `title`: they tell which of a job's runs a restart continues
    title: str = ""
    started: float = 0.0  # when `start` was called
    rank_born: float = 0.0  # when the launcher started this rank
    job_born: float = 0.0
    scheduler: str = ""  # the variable that names the job
    array_id: str = ""  # replaces `job` unless Slurm says that it is the submitting job's
    rank_pid: int = 0  # the process that `rank_born` is about
    lacks_secret_options: bool = False  # on_finding or notify was given, and did not reach this host
