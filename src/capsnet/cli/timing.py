"""The command that times models."""

from typing import Annotated

import capsnet
from capsnet.cli.arguments import FLAT, Config, keywords
from capsnet.options.bench import BenchOptions


def bench(*, options: Annotated[BenchOptions | None, FLAT] = None, config: Config = None) -> None:
    print(capsnet.bench(**keywords(options)).text())
