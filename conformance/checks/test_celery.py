"""A real Celery worker, with default settings, against the broker."""

import subprocess
import sys
import time

import pytest
from celery import chain
from celery.exceptions import TaskRevokedError
from celery_tasks import add, app, divide, succeed_on_third_attempt

PATIENCE_S = 60
NAME = "worker@conformance"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def inspect():
    return app.control.inspect([NAME], timeout=PATIENCE_S, limit=1)


@pytest.fixture(scope="module", autouse=True)
def worker():
    # Two processes prefetch 8 tasks on any machine, fewer than the countdown test holds.
    arguments = ["--app=celery_tasks", "worker", f"--hostname={NAME}", "--concurrency=2"]
    process = subprocess.Popen([sys.executable, "-m", "celery", *arguments])
    try:
        wait_until(lambda: app.control.ping([NAME]))
        yield process
    finally:
        process.kill()
        process.wait()


def test_tasks_run_and_return_their_results():
    results = [add.delay(number, number) for number in range(100)]
    assert [result.get(PATIENCE_S) for result in results] == list(range(0, 200, 2))


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        divide.delay(1, 0).get(PATIENCE_S)


def test_a_chain_passes_each_result_on():
    assert chain(add.s(1, 2), add.s(3), add.s(4)).delay().get(PATIENCE_S) == 10


def test_a_task_is_retried_until_it_succeeds():
    assert succeed_on_third_attempt.delay().get(PATIENCE_S) == 3


def test_remote_control_lists_the_workers_tasks():
    assert "celery_tasks.add" in inspect().registered()[NAME]


def test_remote_control_adds_a_queue():
    result = add.apply_async((2, 3), queue="extra")
    app.control.add_consumer("extra", destination=[NAME])
    assert result.get(PATIENCE_S) == 5


def test_a_revoked_task_does_not_run():
    app.control.revoke("revoked", reply=True, limit=1, timeout=PATIENCE_S)
    with pytest.raises(TaskRevokedError):
        add.apply_async((1, 1), task_id="revoked").get(PATIENCE_S)


def test_an_immediate_task_runs_while_20_countdown_tasks_wait():
    for number in range(20):
        add.apply_async((number, number), countdown=600)
    assert add.delay(20, 22).get(PATIENCE_S) == 42
    assert len(inspect().scheduled()[NAME]) == 20


def test_tasks_that_a_worker_held_return_to_the_queue_when_it_shuts_down(worker):
    held = len(inspect().scheduled()[NAME])
    add.apply_async((1, 1), countdown=600)
    wait_until(lambda: len(inspect().scheduled()[NAME]) == held + 1)
    app.control.shutdown([NAME])
    worker.wait(PATIENCE_S)
    with app.connection() as connection:
        channel = connection.channel()
        wait_until(lambda: channel.queue_declare("celery", passive=True).message_count == held + 1)
