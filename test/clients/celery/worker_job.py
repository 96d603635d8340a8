"""Runs two stock Celery workers: results, prefetch, countdown, mingle and gossip."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from job import PATIENCE_SECONDS, await_value, expect
from tasks import app, await_file, divide, now

PREFETCH = 2
QUEUE = app.conf.task_default_queue


class Worker:
    def __init__(self, name, folder):
        self.name = f"{name}@{QUEUE}"
        self.log = folder / f"{name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "celery", "--app=tasks", "worker", f"--hostname={self.name}",
                 "--concurrency=1", f"--prefetch-multiplier={PREFETCH}", "--loglevel=debug"],
                cwd=Path(__file__).parent, stdout=log, stderr=log, start_new_session=True)

    def await_log(self, text):
        def logged():
            expect(f"exit status of {self.name}", self.process.poll(), None)
            return text in self.log.read_text()

        await_value(f"{text!r} in the log of {self.name}", logged, True)

    def inspect(self, what):
        replies = getattr(app.control.inspect([self.name], timeout=PATIENCE_SECONDS), what)()
        return replies[self.name]

    def shut_down(self):
        app.control.shutdown(destination=[self.name])
        expect(f"exit status of {self.name}", self.process.wait(PATIENCE_SECONDS), 0)
        # A worker reconnects by itself, which would hide a connection that the broker dropped.
        expect(f"{self.name} lost its connection", "Connection to broker lost" in self.log.read_text(), False)


@contextmanager
def running_worker(name, folder):
    worker = Worker(name, folder)
    try:
        worker.await_log(f"{worker.name} ready.")
        yield worker
        worker.shut_down()
    except BaseException:
        print(worker.log.read_text(), file=sys.stderr)
        with suppress(ProcessLookupError):
            os.killpg(worker.process.pid, signal.SIGKILL)  # with its pool
        raise


def ready_messages():
    with app.connection() as connection:
        return connection.default_channel.queue_declare(QUEUE, passive=True).message_count


def check_results():
    results = [divide.delay(n, 2) for n in range(20)]
    expect("results", [result.get(PATIENCE_SECONDS) for result in results], [n / 2 for n in range(20)])
    expect("a failure", type(divide.delay(1, 0).get(PATIENCE_SECONDS, propagate=False)), ZeroDivisionError)


def check_prefetch(worker, gate):
    results = [await_file.delay(str(gate)) for _ in range(10)]
    # The running task has been acknowledged, so it takes up no prefetch.
    await_value("running tasks", lambda: len(worker.inspect("active")), 1)
    await_value("reserved tasks", lambda: len(worker.inspect("reserved")), PREFETCH)
    await_value("tasks left with the broker", ready_messages, 10 - 1 - PREFETCH)
    gate.touch()
    expect("results", [result.get(PATIENCE_SECONDS) for result in results], [str(gate)] * 10)


def check_countdown(worker):
    """A worker holds such tasks unacknowledged, and raises its live consumer's prefetch for each."""
    held = [now.apply_async(countdown=3600) for _ in range(3 * PREFETCH)]
    due = time.time() + 1
    expect("the task waited", now.apply_async(countdown=1).get(PATIENCE_SECONDS) >= due, True)
    expect("scheduled tasks", len(worker.inspect("scheduled")), len(held))
    return len(held)


def check_mingle_and_gossip(first, folder):
    app.control.revoke("revoked-early")
    await_value("revoked on the first worker", lambda: first.inspect("revoked"), ["revoked-early"])
    # Mingle waits a fixed second for answers, which a worker on a busy machine can miss.
    for attempt in range(3):
        with running_worker(f"second{attempt}", folder) as second:
            if "mingle: all alone" in second.log.read_text():
                continue
            expect("revoked on the second worker", second.inspect("revoked"), ["revoked-early"])
            first.await_log(f"{second.name} joined the party")
            second.await_log(f"{first.name} joined the party")
        first.await_log(f"{second.name} left")
        return
    raise AssertionError("mingle never found the first worker")


def main(folder):
    with running_worker("first", folder) as first:
        check_results()
        check_prefetch(first, folder / "gate")
        held = check_countdown(first)
        check_mingle_and_gossip(first, folder)
    await_value("tasks handed back at shutdown", ready_messages, held)
    with app.connection() as connection:
        connection.default_channel.queue_delete(QUEUE)


# An exit by exception stops the workers too.
signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
with tempfile.TemporaryDirectory() as temporary:
    main(Path(temporary))
