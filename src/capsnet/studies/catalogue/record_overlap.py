"""A record: the lowest error on MultiMNIST from a capsule model, with both labels right."""

from capsnet.data.overlaps import overlap_digits
from capsnet.report import Results
from capsnet.studies.lab import Lab
from capsnet.studies.records import Record

RECORD = Record(
    title="Record: MultiMNIST",
    model="compact-capsnet:stages=3:late_pooling=true:augment=false",
    epochs=(12, 40, 1000),
    target=0.05,
    published={"Sabour et al. 2017": 0.052},
    notes=("The pairs are made as in 'capsnet study overlap', with shifts of up to 4 pixels.",),
)


def run(lab: Lab) -> Results:
    return RECORD.attempt(lab, overlap_digits(lab.digits(), lab.options.seed))
