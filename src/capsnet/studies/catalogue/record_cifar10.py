"""A record: the lowest error on CIFAR-10 from one capsule model, trained from scratch."""

from capsnet.report import Results
from capsnet.studies.lab import Lab
from capsnet.studies.records import Record

RECORD = Record(
    title="Record: CIFAR-10",
    model="compact-capsnet:width=48:stages=3:shift=4:erase=12:weight_decay=0.1",
    epochs=(4, 76, 400),
    target=0.08,
    published={"Sabour et al. 2017, with 7 models": 0.106, "Tsai et al. 2020, on a ResNet": 0.0515},
)


def run(lab: Lab) -> Results:
    return RECORD.attempt(lab, lab.photos())
