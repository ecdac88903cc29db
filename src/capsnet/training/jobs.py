"""Independent runs, shared among the processes."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from capsnet.data import Dataset, Split
from capsnet.errors import CapsnetError
from capsnet.options.training import TrainOptions
from capsnet.training.folder import Run
from capsnet.training.progress import say, speaking
from capsnet.training.runs import fit
from capsnet.training.team import Team, together


class Job(NamedTuple):
    """The arguments of `fit`."""

    dataset: Dataset
    split: Split
    options: TrainOptions
    out: Path


def fit_all(jobs: Iterable[tuple[Dataset, Split, TrainOptions, Path]]) -> list[Run]:
    """Train, resume or reuse each run.

    Under torchrun, every process makes this call with the same jobs. Each takes the next run when
    it is free and trains it alone, and all return once all runs are finished.
    """
    listed = [Job(dataset, split, options, Path(out)) for dataset, split, options, out in jobs]
    # Jobs that name one folder go to one process, which finds the run finished the second time.
    folders = list(dict.fromkeys(job.out for job in listed))
    with together() as team:
        if team.size > 1:
            _require_same_folders(team, folders)
        for number in team.deal(len(folders)):
            with speaking(True):
                for job in (job for job in listed if job.out == folders[number]):
                    if not job.options.quiet:
                        say(f"Run {number + 1} of {len(folders)}: {job.out}")
                    fit(*job)
        team.wait()
    return [Run(job.out) for job in listed]


def _require_same_folders(team: Team, folders: list[Path]) -> None:
    team.require_equal({"the list of runs": [str(folder) for folder in folders]})
    for parent in {folder.parent for folder in folders[:1]}:
        with ExitStack() as stack:
            name = None
            if team.leads:
                parent.mkdir(parents=True, exist_ok=True)
                name = Path(
                    stack.enter_context(NamedTemporaryFile(dir=parent, prefix=".")).name
                ).name
            visible = team.gather((parent / team.gather(name)[0]).exists())
        if not all(visible):
            raise CapsnetError(
                f"Each process writes its own runs, but process {visible.index(False)} does not "
                f"see the folder {parent} of process 0. Give --out a folder that all the machines "
                "share, or use one machine."
            )
