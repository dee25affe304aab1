"""The `watchtrain` command: whatever happens to it, it ends with one line and an exit status.

Little is imported at the top, since Ctrl-C or a lack of memory may strike during any import.
"""

import os
import signal
import sys
from collections.abc import Sequence

from watchtrain.cli import faults, output


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv`, it is the process's own command, and takes over its signals and streams."""
    try:
        if argv is None:
            _exit_on_interrupt()
            output.open_streams()
            if sys.argv[1:2] != ["run"]:  # whose environment is the job's
                # OpenBLAS's thread for each core costs time and memory on a large node, and has no use here.
                os.environ["OPENBLAS_NUM_THREADS"] = "1"
        from watchtrain.cli.commands import dispatch

        try:
            return dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            output.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        output.complain(faults.describe(error))
        return faults.FAILURE_STATUS


def _exit_on_interrupt() -> None:
    """KeyboardInterrupt would not do: an import turns it into ImportError, and a finalizer prints it."""
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: os._exit(128 + signal.SIGINT))
