"""The progress bars that `verbose` shows."""

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)


def create_progress_bars(*, transient: bool = False) -> Progress:
    """Return a display on standard error, which is erased at the end if `transient`."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        transient=transient,
        # Concurrent displays would restore redirected streams out of order.
        redirect_stdout=False,
        redirect_stderr=False,
    )
