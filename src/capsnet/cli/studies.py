"""The commands that train several models and write a report."""

from typing import Annotated, Any

from cyclopts import Parameter

import capsnet
from capsnet.cli.arguments import FLAT, Config, Data, keywords
from capsnet.launch import rank
from capsnet.options.compare import CompareOptions
from capsnet.options.study import StudyOptions


def compare(
    data: Data,
    /,
    *,
    options: Annotated[CompareOptions | None, FLAT] = None,
    config: Config = None,
) -> None:
    _show(capsnet.compare(data, **keywords(options)))


def study(
    name: Annotated[str, Parameter(help="One of the studies that 'capsnet list' shows.")],
    /,
    *,
    options: Annotated[StudyOptions | None, FLAT] = None,
    config: Config = None,
) -> None:
    _show(capsnet.study(name, **keywords(options)))


def _show(finished: Any) -> None:
    if rank() == 0:
        print(finished.text())
