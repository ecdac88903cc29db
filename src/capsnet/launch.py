"""What torchrun says of this process. Imports no torch."""

import os


def is_one_of_several() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def rank() -> int:
    """This process's number in the whole job."""
    return int(os.environ["RANK"]) if is_one_of_several() else 0


def local_rank() -> int:
    """This process's number on its machine."""
    return int(os.environ["LOCAL_RANK"]) if is_one_of_several() else 0


def local_processes() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"]) if is_one_of_several() else 1
