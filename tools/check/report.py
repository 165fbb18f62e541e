"""Results as text, JSON and JUnit."""

from collections import Counter
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from .case import Case
from .runner import Result, Verdict


def exit_status(results: Sequence[Result]) -> int:
    verdicts = {result.verdict for result in results}
    return (
        1
        if Verdict.FAIL in verdicts
        else 2
        if Verdict.NOT_RUN in verdicts or Verdict.PASS not in verdicts
        else 0
    )


def citation(case: Case) -> str:
    return " ".join(f"§{section}" for section in case.sections.split())


def text(result: Result) -> str:
    verdict = result.verdict.value if result.verdict == Verdict.PASS else result.verdict.value.upper()
    lines = [f"{verdict:11} {result.case.name:50} {citation(result.case)}"]
    if result.verdict == Verdict.FAIL:
        lines.append(result.case.claim)
    return "\n    ".join(filter(None, [*lines, result.message, *result.trace]))


def counts(results: Sequence[Result]) -> dict[str, int]:
    seen = Counter(result.verdict for result in results)
    return {verdict.value: seen[verdict] for verdict in Verdict}


def summary(results: Sequence[Result]) -> str:
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts(results).items())
    return f"{len(results)} cases in {sum(result.seconds for result in results):.1f} s: {totals}"


def describe(case: Case) -> dict[str, Any]:
    return {"name": case.name, "sections": case.sections.split(), "claim": case.claim}


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    return {
        "counts": counts(results),
        "cases": [
            {
                **describe(r.case),
                "verdict": r.verdict.value,
                "message": r.message,
                "trace": r.trace,
                "seconds": round(r.seconds, 3),
                "attempts": r.attempts,
            }
            for r in results
        ],
    }


def junit(results: Sequence[Result]) -> bytes:
    total = counts(results)
    suite = ElementTree.Element(
        "testsuite",
        name="metaroce check",
        tests=str(len(results)),
        failures=str(total["fail"]),
        errors=str(total["not run"]),
        skipped=str(total["unsupported"]),
    )
    tags = {Verdict.FAIL: "failure", Verdict.NOT_RUN: "error", Verdict.UNSUPPORTED: "skipped"}
    for result in results:
        group, _, name = result.case.name.rpartition("/")
        element = ElementTree.SubElement(
            suite, "testcase", classname=group.replace("/", "."), name=name, time=f"{result.seconds:.3f}"
        )
        if result.verdict in tags:
            message = "".join(
                c if c.isprintable() else " " for c in result.message
            )  # XML has no escapes for them.
            detail = ElementTree.SubElement(element, tags[result.verdict], message=message)
            detail.text = "\n".join([f"{citation(result.case)}: {result.case.claim}", *result.trace])
    ElementTree.indent(suite)
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))
