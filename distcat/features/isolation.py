"""Decoding in a child process, so that an image that crashes or hangs its decoder takes nothing else with it."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from distcat.errors import DistcatError
from distcat.features.decoding import BadImage, NotAnImage

_ATTEMPTS = 2  # The first death may be another's doing, such as the system running out of memory.

Value = TypeVar("Value")

_thread = threading.local()


class TimedOut(BadImage):
    """More time may be all that the image needs."""


def isolated(function: Callable[..., Value], *arguments: object, seconds: float) -> Value:
    """The call's result, from this thread's child. A BadImage too where that dies, or takes longer than `seconds`."""
    if not hasattr(_thread, "decoder"):
        _thread.decoder = Decoder()
    return _thread.decoder(function, arguments, seconds)


class Decoder:
    """For one thread. The child ends when its pipe closes, and so with this process at the latest."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def __call__(self, function: Callable[..., Value], arguments: tuple, seconds: float) -> Value:
        for _ in range(_ATTEMPTS):
            child = self._started()
            assert child.stdin and child.stdout
            deadline = time.monotonic() + seconds
            try:
                pickle.dump((function, arguments, seconds), child.stdin, protocol=5)
                child.stdin.flush()
                answer = pickle.load(child.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                hung = time.monotonic() >= deadline
                self.close()
                continue
            if isinstance(answer, Exception):
                raise answer
            return answer
        if hung:
            raise TimedOut(f"the decoder did not finish in {seconds:g} seconds")
        raise BadImage("it crashed the decoder")

    def close(self) -> None:
        if self._child and self._owner == os.getpid():  # A forked copy would wait for ever on another's child.
            self._child.kill()
            with suppress(OSError):
                self._child.communicate()
            self._child = None

    __del__ = close

    def _started(self) -> "subprocess.Popen[bytes]":
        if self._child is None:
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OMP_NUM_THREADS": "1"}
            command = [sys.executable, "-P", "-m", __name__]
            pipe = subprocess.PIPE
            child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
            assert child.stdout
            if child.stdout.read(1) != b"!":  # Otherwise every image would be blamed.
                raise DistcatError(f"The image decoder does not start. Run `{' '.join(command)}` to see why.")
            self._child = child
        return self._child


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a codec prints must not enter the pipe.
    answers.write(b"!")
    with suppress(EOFError, BrokenPipeError):
        while True:
            answers.flush()
            function, arguments, seconds = pickle.load(sys.stdin.buffer)
            faulthandler.dump_traceback_later(seconds, exit=True)  # Its watchdog needs neither the GIL nor a parent.
            try:
                answer = function(*arguments)
            except (NotAnImage, BadImage) as error:
                answer = error
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(answer, answers, protocol=5)


if __name__ == "__main__":
    _serve()
