"""Starts and stops stock Celery workers."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from job import PATIENCE_SECONDS, await_value, expect

PREFETCH = 2

# An exit by exception stops the workers too.
signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))


class Worker:
    def __init__(self, app, name, folder):
        self.app = app
        self.name = f"{name}@{app.conf.task_default_queue}"
        self.log = folder / f"{name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "celery", f"--app={app.main}", "worker", f"--hostname={self.name}",
                 "--concurrency=1", f"--prefetch-multiplier={PREFETCH}", "--loglevel=debug"],
                cwd=Path(__file__).parent, stdout=log, stderr=log, start_new_session=True)

    def await_log(self, text):
        def logged():
            expect(f"exit status of {self.name}", self.process.poll(), None)
            return text in self.log.read_text()

        await_value(f"{text!r} in the log of {self.name}", logged, True)

    def inspect(self, what):
        replies = getattr(self.app.control.inspect([self.name], timeout=PATIENCE_SECONDS), what)()
        return replies[self.name]

    def shut_down(self):
        self.app.control.shutdown(destination=[self.name])
        expect(f"exit status of {self.name}", self.process.wait(PATIENCE_SECONDS), 0)
        # A worker reconnects by itself, which would hide a connection that the broker dropped.
        expect(f"{self.name} lost its connection", "Connection to broker lost" in self.log.read_text(), False)


@contextmanager
def running_worker(app, name, folder):
    worker = Worker(app, name, folder)
    try:
        worker.await_log(f"{worker.name} ready.")
        yield worker
        worker.shut_down()
    except BaseException:
        print(worker.log.read_text(), file=sys.stderr)
        with suppress(ProcessLookupError):
            os.killpg(worker.process.pid, signal.SIGKILL)  # with its pool
        raise


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(temporary)
