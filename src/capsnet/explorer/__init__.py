"""Looking inside one trained model. Each file measures what one panel of the page shows."""

from capsnet.explorer.explaining import explain

__all__ = ["explain"]
