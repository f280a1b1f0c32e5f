"""A run of a sweep, as a program. It stops as on SIGTERM once the sweep is gone, even if that was killed."""

import os
import signal
import sys
from threading import Thread

from seqrl.cli.main import main


def _stop_with_the_sweep() -> None:
    os.read(sys.stdin.fileno(), 1)  # the sweep writes nothing, and the system closes its end of the pipe
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    Thread(target=_stop_with_the_sweep, daemon=True).start()
    main()
