"""What the Celery and kombu jobs share."""

import time

PATIENCE_SECONDS = 60


def await_value(what, probe, want):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (got := probe()) != want:
        if time.monotonic() > deadline:
            raise AssertionError(f"{what}: got {got!r}, want {want!r}")
        time.sleep(0.05)


def expect(what, got, want):
    if got != want:
        raise AssertionError(f"{what}: got {got!r}, want {want!r}")
