"""Whether the command at work is on a run of release 0.1 or 0.2, for the changed defaults that have no option.

Such a run must read the examples and get the scores that it had, or it would not resume where it stopped.
"""

from contextvars import ContextVar

IS_OLD_RUN = ContextVar("is_old_run", default=False)
