"""Training and scoring one model."""

from capsnet.training.evaluation import evaluate
from capsnet.training.folder import Run
from capsnet.training.jobs import Job, fit_all
from capsnet.training.plan import default_recipe
from capsnet.training.runs import check_run, fit, read_data, train
from capsnet.training.task import Task
from capsnet.training.tasks import create_task
from capsnet.training.team import together

__all__ = [
    "Job",
    "Run",
    "Task",
    "check_run",
    "create_task",
    "default_recipe",
    "evaluate",
    "fit",
    "fit_all",
    "read_data",
    "together",
    "train",
]
