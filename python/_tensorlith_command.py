"""Starts the `tensorlith` program, which a wheel holds in the package, beside its library.

This module lies outside the package so that the command need not wait for NumPy to be imported.
"""

import os
import signal
import sys


def main() -> None:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "tensorlith", "bin", "tensorlith")
    os.execv(program, sys.argv)
