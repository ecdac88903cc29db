"""The command that compares models."""

from typing import Annotated

import capsnet
from capsnet.cli.arguments import FLAT, Config, Data, keywords
from capsnet.options.compare import CompareOptions


def compare(
    data: Data,
    /,
    *,
    options: Annotated[CompareOptions | None, FLAT] = None,
    config: Config = None,
) -> None:
    print(capsnet.compare(data, **keywords(options)).text())
