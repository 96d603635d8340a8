"""A Celery application on a quorum queue, whose countdowns wait in the broker."""

import os

from celery import Celery
from kombu import Exchange, Queue

NAME = os.environ["JOB_NAME"]

app = Celery("retry_tasks", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    task_default_queue=NAME,
    task_queues=[Queue(NAME, Exchange(NAME, "topic"), NAME, queue_arguments={"x-queue-type": "quorum"})],
)


@app.task(bind=True, max_retries=None)
def retry_after(self, countdowns):
    """Returns the queues in the x-death that the last try came with."""
    if self.request.retries < len(countdowns):
        raise self.retry(countdown=countdowns[self.request.retries])
    return sorted(death["queue"] for death in self.request.headers["x-death"])
