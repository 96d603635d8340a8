"""An ordinary Celery application."""

import os
import time

from celery import Celery

app = Celery("tasks", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.task_default_queue = os.environ["JOB_NAME"]


@app.task
def divide(dividend, divisor):
    return dividend / divisor


@app.task
def now():
    return time.time()


@app.task
def await_file(path):
    while not os.path.exists(path):
        time.sleep(0.05)
    return path
