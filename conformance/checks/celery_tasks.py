"""A Celery application with default settings, but for where the broker and the results are."""

import os

from celery import Celery, Task

app = Celery(
    "celery_tasks",
    broker=f"amqp://guest:guest@127.0.0.1:{os.environ['BROKER_PORT']}//",
    backend="rpc://",
)


@app.task
def add(left: int, right: int) -> int:
    return left + right


@app.task
def divide(left: int, right: int) -> float:
    return left / right


@app.task(bind=True)
def succeed_on_third_attempt(task: Task) -> int:
    if task.request.retries < 2:
        raise task.retry(countdown=0.1)
    return task.request.retries + 1
