"""The one sentence that a comparison comes to."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

from capsnet.report.results import Row, format_range, format_value, mirrored

# A sentence that starts with a model's name keeps that name's case.
_OPENINGS = ("only ", "there ")


def write_verdict(
    rows: Sequence[Row],
    differences: Sequence[Row],
    metric: dict[str, Any],
    *,
    capsules: Collection[str] = (),
    controls: Mapping[str, str] | None = None,
    one_run: bool = False,
) -> str:
    """From the rows and differences of the deciding metric.

    `capsules` names the capsule models, and `controls` maps a model to its twin with uniform
    couplings. A twin answers only whether routing helped, and stays out of the contest.
    `one_run` speaks only of the weights that were trained, and not of capsules at large.
    """
    controls = controls or {}
    values = {row["model"]: row["value"] for row in rows}
    contest = _Contest(values, differences, metric)
    rivals = [name for name in values if name not in controls.values()]
    if len(rivals) < 2:
        rivals = list(values)
    clauses = [contest.outcome(rivals, () if one_run else capsules)]
    for routed, uniform in controls.items():
        effect = {routed: "helped", uniform: "hurt", None: "made no measurable difference"}
        where = f" in {routed}" if len(controls) > 1 else ""
        gap = contest.gap(routed, uniform)
        clauses.append(f"routing itself {effect[contest.winner(routed, uniform)]}{where} ({gap})")
    sentence = "; ".join(clauses) + "."
    if one_run:
        return f"In one training run each, {sentence}"
    return sentence[0].upper() + sentence[1:] if sentence.startswith(_OPENINGS) else sentence


def describe_outcome(
    rows: Sequence[Row], differences: Sequence[Row], metric: dict[str, Any]
) -> str:
    """Who wins, as a clause."""
    values = {row["model"]: row["value"] for row in rows}
    return _Contest(values, differences, metric).outcome(list(values), ())


class _Contest:
    def __init__(
        self, values: dict[str, float], differences: Sequence[Row], metric: dict[str, Any]
    ) -> None:
        self.values, self.metric = values, metric
        both_ways = (*differences, *map(mirrored, differences))
        self.pairs = {(row["model"], row["baseline"]): row for row in both_ways}

    def winner(self, first: str, second: str) -> str | None:
        return self.pairs[first, second]["winner"]

    def gap(self, first: str, second: str) -> str:
        row = self.pairs[first, second]
        value, ends = (
            format_value(row["value"], self.metric, "+"),
            format_range(row, self.metric, "+"),
        )
        return f"{value}, {ends}" if ends == "no interval" else f"{value}, interval {ends}"

    def scored(self, names: Sequence[str]) -> str:
        parts = [f"{name} ({format_value(self.values[name], self.metric)})" for name in names]
        return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

    def outcome(self, rivals: list[str], capsules: Collection[str]) -> str:
        sense = self.metric["in_words"]
        ranked = sorted(
            rivals, key=self.values.__getitem__, reverse=self.metric["higher_is_better"]
        )
        if len(rivals) == 1:
            return f"only {self.scored(rivals)} was measured, in {sense}, so nothing is compared"
        leader = next((a for a, b in combinations(ranked, 2) if self.winner(a, b) == a), None)
        if leader is None:
            gap = f": {self.gap(*rivals)}" if len(rivals) == 2 else ""
            return (
                f"there is no measurable difference in {sense} between {self.scored(rivals)}{gap}"
            )
        others = [name for name in ranked if name != leader]
        beaten = [name for name in others if self.winner(leader, name) == leader]
        level = [name for name in others if name not in beaten]
        other_kind = {name for name in rivals if (name in capsules) != (leader in capsules)}
        opening = ""
        if other_kind and other_kind <= set(beaten):
            opening = (
                "Capsules help here: " if leader in capsules else "Capsules do not help here: "
            )
        sentence = f"{opening}{self.scored([leader])} beats {self.scored(beaten)} in {sense}"
        if len(beaten) == 1:
            sentence += f" ({self.gap(leader, beaten[0])})"
        if level:
            sentence += f", with no measurable difference from {self.scored(level)}"
        return sentence
