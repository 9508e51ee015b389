"""The process of an isolated runner."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import select
import sys
import traceback
from multiprocessing.connection import Connection

from trtkit import errors
from trtkit.compare.calls import LocalCaller
from trtkit.processes import forbid_core_dumps


def _end_with_parent(lifeline: int) -> None:
    """Have the kernel end this process group when the pipe closes. A thread could not, while native code hangs."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    poller = select.poll()
    poller.register(lifeline)
    if poller.poll(0):
        sys.exit()


def _portable(error: Exception) -> Exception:
    """Only trtkit's own errors are sure to exist in the parent, and to need no traceback."""
    if type(error).__module__ == errors.__name__:
        return error
    traceback.print_exception(error)
    return Exception(f"it raised {type(error).__name__}: {error}")


def serve(parent: Connection) -> None:
    packed = parent.recv()
    with contextlib.ExitStack() as active:
        try:
            caller = LocalCaller(pickle.loads(packed))
            del packed
            parent.send(active.enter_context(caller))
        except Exception as error:
            parent.send(_portable(error))
            return
        while True:
            try:
                feed = parent.recv()
            except EOFError:
                return
            try:
                answer: object = caller.call(feed, 0)
            except Exception as error:
                answer = _portable(error)
            sys.stdout.flush()
            parent.send(answer)


def main(connection: int, lifeline: int) -> None:
    for end in (connection, lifeline):
        os.set_inheritable(end, False)
    _end_with_parent(lifeline)
    forbid_core_dumps()
    status: object = 0
    try:
        serve(Connection(connection))
    except SystemExit as leaving:
        status = leaving.code
    sys.stdout.flush()
    os._exit(status if isinstance(status, int) else 1)  # frameworks take seconds to unload, and threads may never end


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
