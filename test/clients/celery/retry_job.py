"""Tasks retry through Celery's native delayed delivery.

A countdown passes one queue with a TTL for each of its binary digits, and each
retry is published with the x-death header that the try before it came with.
"""

from job import PATIENCE_SECONDS, expect
from retry_tasks import app, retry_after
from workers import running_worker, scratch_folder

with scratch_folder() as folder, running_worker(app, "retrying", folder):
    # 3 seconds are spent in two queues in a row, so the retry after it comes by queues that its x-death names.
    chains = [retry_after.delay(countdowns) for countdowns in ([3, 3], [3, 1, 2], [2, 1, 3], [1, 1, 1])]
    both = ["celery_delayed_0", "celery_delayed_1"]
    expect("queues waited in", [chain.get(PATIENCE_SECONDS) for chain in chains][0], both)
