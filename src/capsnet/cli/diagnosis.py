"""The command that checks this machine."""

from typing import Annotated

from cyclopts import Parameter

import capsnet
from capsnet.errors import CapsnetError
from capsnet.text import printable


def doctor(
    *,
    device: Annotated[
        str | None, Parameter(help="Check only this device, such as cpu or cuda.")
    ] = None,
) -> None:
    diagnosis = capsnet.doctor(device)
    print(printable(diagnosis.text()), flush=True)
    if failed := [
        f"{each.operation} on {each.device}" for each in diagnosis.findings if each.failed
    ]:
        raise CapsnetError(
            f"Expected every kernel to match its reference, but these do not: {', '.join(failed)}. "
            "The table says what runs in their place, or what to do."
        )
