"""A progress bar with the time left."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress

from gramian._cli.terminal import tell

# A log file cannot be redrawn, so it gets a new line now and then.
SECONDS_BETWEEN_LINES = 5.0
# An earlier estimate would mostly measure the start-up.
SECONDS_TO_FIRST_LINE = 1.0


@contextlib.contextmanager
def time_left_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that hears, from any thread, the share of the time that is spent."""
    screen, lock, start = Console(stderr=True), threading.Lock(), monotonic()
    columns = title, BarColumn(), "{task.description}"
    bar = Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
    task, due = bar.add_task("", total=1), start + SECONDS_TO_FIRST_LINE

    def show(done: float) -> None:
        nonlocal due
        if done <= 0:
            return
        with lock:
            now = monotonic()
            text = f"{done:4.0%}  {timedelta(seconds=round((now - start) * (1 / done - 1)))} left"
            bar.update(task, completed=done, description=text)
            if bar.disable and (now >= due or done >= 1):
                due = now + SECONDS_BETWEEN_LINES
                tell(f"{title} {text}")

    with contextlib.nullcontext() if bar.disable else bar:
        yield show
