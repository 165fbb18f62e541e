"""The same seeded verbs on Soft-RoCE and on us. docs/compatibility.md explains each difference."""

import itertools
import re

import pytest

SEEDS = 400

# Differences of wording, after which both go on alike: the call, and what to replace in both outcomes.
WORDINGS = [
    ("", r"[ab] (local access violation|invalid request local) work queue error; ", ""),
    (" to RTR: post ", r"[ab] communication established; ", ""),
    (": post ", r"local (protection|length|QP operation) error", "local error"),
    (": post send", r"remote (invalid request|operation) error", "remote error"),
    (" to ERR: post ", r"remote (operation )?error|transport retry counter exceeded", "peer in error"),
    (r": post write_imm.*\[.*(rkey|remote)", r"(received #\d+) [^;]*", r"\1 failed"),
]

# Differences that end the comparison of a seed: the call, our outcome, and Soft-RoCE's.
PARTINGS = [
    (r"in ERR to \w+: post_recv", r"^ok \| . received #\d+ Work Request Flushed", r"^ok \|  \|"),
    (r": post (cmp_swp|fetch_add).*\[misaligned", r"^ok", r"^EINVAL"),
    (r": post (read|cmp_swp|fetch_add).*\[inline", r"^ok", r"sent #\d+ local error"),
    (r"^UD.*: post (write|read|cmp_swp|fetch_add)", r"^EINVAL", r"^ok"),
    (r"^UD.*: post send.*\[.*(lkey|local region)", r"local error.*SQE", r"local error.*ERR"),
    (r"^UD.*: post send", r"^ok \| . sent #\d+ success opcode 0;  \|", r"received #\d+ local error"),
    (r"in SQD to \w+: modify to RTS", r"^ok \| .*sent #", r"^ok \|  \|"),
]

pytestmark = pytest.mark.long


def sequences(trace):
    steps = [line.split(" | ", 2) for line in trace.splitlines()]
    return [[step[1:] for step in group] for _, group in itertools.groupby(steps, lambda step: step[0])]


def reworded(call, outcome):
    for calls, old, new in WORDINGS:
        outcome = re.sub(old, new, outcome) if re.search(calls, call) else outcome
    return outcome


def compare(our_steps, their_steps):
    """How many steps agree, and the first difference if it is not a known one."""
    last_id, refused_ids = 0, []
    for count, ((call, ours), (their_call, theirs)) in enumerate(zip(our_steps, their_steps, strict=True)):
        ours, theirs = reworded(call, ours), reworded(call, theirs)
        if (call, ours) != (their_call, theirs):
            is_known = any(all(map(re.search, parting, (call, ours, theirs))) for parting in PARTINGS)
            # Soft-RoCE carries out a request that it has refused, once the QP can send.
            is_known |= any(f" sent #{wr_id} " in theirs for wr_id in refused_ids)
            return count, None if is_known else f"{call}\n  ours:   {ours}\n  theirs: {theirs}"
        last_id += len(re.findall(": post|after a receive", call))
        if re.search(r"in (RESET|INIT|RTR) to \w+: post ", call):
            refused_ids.append(last_id)
    return len(our_steps), None


def test_every_difference_is_listed(with_soft_roce, build):
    trace = f"'{build}/tests/bin/verbs-trace'"
    theirs = sequences(with_soft_roce.run(f"{trace} rxe0 1 0 {SEEDS}", timeout=1800))
    # We wait longer than Soft-RoCE for a peer that is not ready.
    run = "METAROCE_HRNR_LIMIT=200ms metaroce run --"
    ours = sequences(with_soft_roce.run(f"{run} {trace} metaroce_e0 0 0 {SEEDS}", timeout=1800))
    assert len(ours) == len(theirs) == SEEDS
    counts, differences = zip(*map(compare, ours, theirs))
    print(f"{sum(counts)} of {sum(map(len, ours))} calls agree")
    assert not any(differences), "\n".join(f"seed {n}: {each}" for n, each in enumerate(differences) if each)
    assert sum(counts) > sum(map(len, ours)) / 2
