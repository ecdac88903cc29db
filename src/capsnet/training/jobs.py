"""Independent runs, shared among the processes."""

import secrets
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from capsnet.data import Dataset, Split
from capsnet.errors import CapsnetError
from capsnet.messages import say, speaking
from capsnet.options.training import TrainOptions
from capsnet.training.folder import Run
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
        if team.size > 1 and folders:
            team.require_equal({"the list of runs": [_identity(job) for job in listed]})
            _require_shared_folder(team, folders[0])
        for number in team.deal(len(folders)):
            with speaking(True):
                for job in (job for job in listed if job.out == folders[number]):
                    if not job.options.quiet:
                        say(f"Run {number + 1} of {len(folders)}: {job.out}")
                    fit(*job)
        team.wait()
    return [Run(job.out) for job in listed]


def _identity(job: Job) -> list[object]:
    """Enough to tell processes that were given other options, or other copies of the data."""
    return [str(job.out), repr(replace(job.options, device="auto")), job.dataset.fingerprint()]


def _require_shared_folder(team: Team, folder: Path) -> None:
    probe = folder.with_name(f".{team.from_leader(secrets.token_hex(4))}")
    if team.leads:
        probe.mkdir(parents=True)
    team.wait()
    visible = team.gather(probe.exists())
    if team.leads:
        probe.rmdir()
    if not all(visible):
        raise CapsnetError(
            f"Each process writes its own runs, but process {visible.index(False)} does not see "
            f"the folder {probe.parent} of process 0. Give --out a folder that all the machines "
            "share, or use one machine."
        )
