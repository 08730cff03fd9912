"""Gives recorded frames to the Python replica, and compares its rows with the Rust replica's after each.

`replicas.rs` writes the file of cases, and passes its path.
"""

import json
import sys
from pathlib import Path

from runstead import Replica, RunsteadError, v1


def check(case):
    replica = Replica()
    expected = v1.SnapshotPage()
    for number, step in enumerate(case["steps"], start=1):
        place = f"{case['name']}, response {number}"
        response = v1.SubscribeResponse.FromString(bytes.fromhex(step["response"]["protobuf"]))
        try:
            has_changed = replica.apply(response)
        except RunsteadError as error:
            assert "refused" in step and error.reason == "corrupt", f"{place}: {error}"
            return
        assert "refused" not in step, f"{place}: it was taken, and Rust refused it"
        if "state" in step:
            assert has_changed, f"{place}: the change was not reported"
            expected = v1.SnapshotPage.FromString(bytes.fromhex(step["state"]["protobuf"]))
        assert replica.seq == expected.seq, f"{place}: it is at {replica.seq}, and Rust at {expected.seq}"
        rows = {row.key: row for row in expected.rows}
        for key in rows.keys() | replica.rows.keys():
            assert replica.rows.get(key) == rows.get(key), f"{place}: the row {key} differs"


cases = json.loads(Path(sys.argv[1]).read_bytes())
for case in cases:
    check(case)
print(len(cases), "cases agree")
