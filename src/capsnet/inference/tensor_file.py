"""Safetensors files with a kind, a format version and a checksum over all that they hold."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.files import write_file

FORMAT = 1
"""The version of model files, checkpoints and run folders."""


class DamagedFile(CapsnetError):
    """A file does not hold what was written to it."""

    def __init__(self, path: Path, kind: str, reason: object) -> None:
        super().__init__(
            f"{path} is damaged or is not a capsnet {kind} file ({reason}). "
            "Restore it from a copy, or train again in a new folder."
        )


def check_format(path: Path, version: object) -> None:
    if version != FORMAT:
        raise CapsnetError(
            f"{path} has format {version!r}, and this version of capsnet reads format {FORMAT}. "
            "Upgrade capsnet to read a newer file."
        )


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], **header: Any) -> None:
    """Replace `path` atomically. The same content always gives the same bytes."""
    stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"kind": kind, "format": FORMAT, "checksum": "", **header}
    header["checksum"] = _checksum(json.dumps(header), stored)
    write_file(path, safetensors.torch.save(stored, {"capsnet": json.dumps(header)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the header that `write_tensors` was given."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get("capsnet", "{}")
            header = json.loads(text)
            if not isinstance(header, dict) or header.get("kind") != kind:
                raise DamagedFile(path, kind, f"it has no {kind} header")
            check_format(path, header.get("format"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, json.JSONDecodeError, RecursionError) as error:
        raise DamagedFile(path, kind, error) from error
    except OSError as error:
        raise CapsnetError(f"Could not read the {kind} file {path}: {error}") from error
    checksum = str(header.get("checksum"))
    if checksum != _checksum(text.replace(checksum, "", 1), tensors):
        raise DamagedFile(path, kind, "its checksum does not match")
    return tensors, header


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
