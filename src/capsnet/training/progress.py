"""The progress of a run, on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import rich.console
import rich.progress

from capsnet.launch import is_one_of_several
from capsnet.messages import say
from capsnet.text import printable

SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """A bar with the time left on a terminal, and otherwise a plain line now and then."""

    def __init__(self, title: str, done: int, total: int, quiet: bool) -> None:
        self.title, self.total, self.quiet = printable(title), total, quiet
        self.mark = (time.monotonic(), done)
        self.next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        self.first = True
        self.bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=16),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=rich.console.Console(stderr=True),
            refresh_per_second=3,
            redirect_stdout=False,
        )
        self.row = self.bar.add_task(self.title, total=total, completed=done)

    @contextmanager
    def shown(self) -> Iterator[None]:
        # The bars of several processes would overwrite each other.
        if self.quiet or not sys.stderr.isatty() or is_one_of_several():
            yield
        else:
            with self.bar:
                yield

    def update(self, done: int, status: str) -> None:
        now, (since, done_since) = time.monotonic(), self.mark
        left = (now - since) / max(done - done_since, 1) * (self.total - done)
        if self.first:
            # The first step includes compilation, which says nothing of the others.
            self.mark, self.first = (now, done), False
            if done < self.total:
                return
        line = f"{self.title}  {status}"
        if done < self.total:
            line += f"  {timedelta(seconds=round(left))} left"
        if self.bar.live.is_started:
            self.bar.update(self.row, completed=done, description=line)
        elif not self.quiet and (now >= self.next_line or done == self.total):
            self.next_line = now + SECONDS_BETWEEN_LINES
            say(line)
