"""Runs two stock Celery workers: results, prefetch, countdown, mingle and gossip."""

import time

from job import PATIENCE_SECONDS, await_value, expect
from tasks import app, await_file, divide, now
from workers import PREFETCH, running_worker, scratch_folder

QUEUE = app.conf.task_default_queue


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
        with running_worker(app, f"second{attempt}", folder) as second:
            if "mingle: all alone" in second.log.read_text():
                continue
            expect("revoked on the second worker", second.inspect("revoked"), ["revoked-early"])
            first.await_log(f"{second.name} joined the party")
            second.await_log(f"{first.name} joined the party")
        first.await_log(f"{second.name} left")
        return
    raise AssertionError("mingle never found the first worker")


def main(folder):
    with running_worker(app, "first", folder) as first:
        check_results()
        check_prefetch(first, folder / "gate")
        held = check_countdown(first)
        check_mingle_and_gossip(first, folder)
    await_value("tasks handed back at shutdown", ready_messages, held)
    with app.connection() as connection:
        connection.default_channel.queue_delete(QUEUE)


with scratch_folder() as scratch:
    main(scratch)
