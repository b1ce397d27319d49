"""Killing a run at a chosen moment, with no chance to clean up."""

import os
import warnings
from pathlib import Path


def killed_at_move(number, work):
    """Do ``work`` in a copy of this process, which dies after ``number`` renames."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # forking with threads
        child = os.fork()
    if not child:
        replace, left = Path.replace, list(range(number))

        def mortal(source, target):
            if not left:
                os._exit(9)
            left.pop()
            return replace(source, target)

        Path.replace = mortal
        try:
            work()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9, "it ended before that move"
