"""The results as a termination message, which is how they leave the pod."""

import json

from inferfleet.checks.plan import Json, Outcome, Result

# Kubernetes keeps 4,096 bytes of a message, and of a pod with more than three containers an equal share of 12 KB.
LONGEST_REPORT, LONGEST_MESSAGE = 4000, 470
_OUTCOMES: dict[str, Outcome] = {"p": "passed", "f": "failed", "b": "blocked", "r": "reported", "s": "skipped"}


def write_report(results: list[Result]) -> str:
    """Every pod has a letter for its outcome. The messages of failures come first, as far as there is room."""
    letters, messages = "".join(result.outcome[0] for result in results), dict[int, str]()

    def text() -> str:
        return json.dumps({"outcomes": letters, "messages": messages}, ensure_ascii=False)

    for index, result in sorted(enumerate(results), key=lambda pair: pair[1].outcome not in ("failed", "blocked")):
        messages[index] = result.message.encode(errors="replace")[:LONGEST_MESSAGE].decode(errors="ignore")
        if len(text().encode()) > LONGEST_REPORT:
            del messages[index]
            break
    return text()


def read_report(report: Json) -> list[Result]:
    """Empty if the program left no report."""
    letters, messages = report.get("outcomes", ""), report.get("messages", {})
    return [Result(_OUTCOMES[letter], messages.get(str(index), "")) for index, letter in enumerate(letters)]
