"""Checked downloads of the built-in sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from capsnet.errors import CapsnetError

_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Download:
    """Files by name with their SHA-256, and the addresses of folders that hold them all."""

    mirrors: Sequence[str]
    checksums: Mapping[str, str]

    def fetch(self, names: Sequence[str], folder: Path) -> None:
        """Put these files in `folder`. One appears there only once its checksum is right."""
        for position, name in enumerate(names):
            failures = []
            for mirror in self.mirrors:
                if (failure := self._try(mirror, name, folder)) is None:
                    break
                failures.append(f"{mirror}: {failure}")
            else:
                wanted = "".join(f"\n  {self.mirrors[0]}{other}" for other in names[position:])
                raise CapsnetError(
                    f"Could not download {name} ({'; '.join(failures)}).\n"
                    f"Get these files another way and put them in {folder}:{wanted}\n"
                    "CAPSNET_DATA sets the parent of that folder. mnist-5k needs no download."
                )

    def _try(self, mirror: str, name: str, folder: Path) -> str | None:
        import pooch

        try:
            pooch.retrieve(
                mirror + name,
                f"sha256:{self.checksums[name]}",
                fname=name,
                path=folder,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
            )
        except ValueError:
            return "wrong checksum"
        except OSError as error:  # which includes every error of `requests`
            return error.strerror or type(error).__name__
        return None
