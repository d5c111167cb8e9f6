"""Prints the failed cases and the totals from Meson's test log. Fails unless a case passed and none failed."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

# GoogleTest's final list repeats the names, but without a duration.
GTEST_CASE = re.compile(r"\[ +(OK|FAILED|SKIPPED) +\] \S.* \(\d+ ms\)")
PYTEST_CASE = re.compile(r"^\S+\.py::.* (PASSED|FAILED|ERROR|SKIPPED)\b", re.MULTILINE)
CASE_RESULTS = {"OK": "OK", "PASSED": "OK", "EXPECTEDFAIL": "OK", "SKIP": "SKIPPED", "SKIPPED": "SKIPPED"}
# The output of one GoogleTest case that failed or crashed, or pytest's report of its failures.
FAILURE = re.compile(
    r"^\[ RUN      \](?:(?!^\[ +(?:RUN|OK|SKIPPED) +\]).)*?(?:^\[  FAILED  \][^\n]*|\Z)|^=+ (?:FAILURES|ERRORS) =.*",
    re.MULTILINE | re.DOTALL,
)
MAX_FAILURE_COUNT = 5
MAX_FAILURE_LENGTH = 4000


def count_cases(result: str, output: str) -> Counter[str]:
    """Counts the cases of one Meson test. A test that lists no case, or that crashed, counts as one case."""
    cases = Counter(GTEST_CASE.findall(output))
    cases.update(CASE_RESULTS.get(outcome, "FAILED") for outcome in PYTEST_CASE.findall(output))
    test_result = CASE_RESULTS.get(result, "FAILED")
    if (not cases and "[==========]" not in output) or (test_result == "FAILED" and not cases["FAILED"]):
        cases[test_result] += 1
    return cases


def print_failures(name: str, result: str, output: str) -> None:
    print(f"{name}: {result}")
    for failure in FAILURE.findall(output)[:MAX_FAILURE_COUNT] or [output]:
        print(failure[-MAX_FAILURE_LENGTH:])


def main(log: Path) -> int:
    totals: Counter[str] = Counter()
    for line in log.read_text(encoding="utf-8").splitlines() if log.exists() else []:
        test = json.loads(line)
        cases = count_cases(test["result"], test["stdout"])
        if cases["FAILED"]:
            print_failures(test["name"], test["result"], test["stdout"])
        totals += cases
    print(f"{totals['OK']} passed, {totals['FAILED']} failed, {totals['SKIPPED']} skipped")
    return 0 if totals["OK"] and not totals["FAILED"] else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
