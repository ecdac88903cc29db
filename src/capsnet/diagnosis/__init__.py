"""`capsnet doctor`: what runs where on this machine, and whether the kernels are right on it."""

from capsnet.diagnosis.checkup import Diagnosis, Finding, doctor

__all__ = ["Diagnosis", "Finding", "doctor"]
