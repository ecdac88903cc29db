"""The largest inputs that are read. Each limit is checked on a header, before any decoding."""

from capsnet.errors import CapsnetError

MAX_PIXELS = 80_000_000
"""In one image file."""
MAX_FILE_VALUES = 2**28
"""In one volume or sample, before any resizing."""
MAX_SAMPLE_VALUES = 2**24
"""In one sample as the model gets it."""
MAX_SAMPLES = 20_000_000
MAX_ARRAY_BYTES = 2**40
MAX_ARCHIVE_BYTES = 2**36
"""Of an .npz file, unpacked."""
MAX_ARCHIVE_ARRAYS = 1000
MAX_WHOLE_BYTES = 2**31
"""Of an array in an .npz file that cannot be streamed: labels, or samples in Fortran order."""
MAX_MANIFEST_BYTES = 2**29


def require_within(count: int, limit: int, unit: str, name: str, remedy: str) -> None:
    """Refuse `name` if it has more than `limit` of `unit`."""
    if count > limit:
        raise CapsnetError(f"{name} has {count:,} {unit}, over the limit of {limit:,}. {remedy}")
