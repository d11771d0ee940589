"""Waits for the network without holding up Interrupt. A thread does the work, since even a name lookup can hang."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.05


def wait_for(work: Callable[[], T], check_cancelled: Callable[[], None]) -> Future[T]:
    """The work's result or error. If `check_cancelled` raises first, the work is left to run on."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # asyncio's cancellation is no Exception
            outcome.set_exception(error)

    check_cancelled()
    # An executor's thread would keep the process from exiting.
    Thread(target=run, name="prss-network", daemon=True).start()
    while not wait([outcome], timeout=POLL_SECONDS).done:
        check_cancelled()
    return outcome
