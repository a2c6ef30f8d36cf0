"""The JSON reports. Their keys are public: see docs/reference/formats.md."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from willfit.formats.secrets import masked

if TYPE_CHECKING:
    from willfit.analysis.comparison import Comparison
    from willfit.analysis.result import Result
    from willfit.fixes.result import Fixes
    from willfit.logs import Explanation

FORMAT = 1


def json_report(result: "Result") -> str:
    return _document(_fields(masked(result)))


def comparison_json(comparison: "Comparison") -> str:
    comparison = masked(comparison)
    changes = [asdict(change) for change in comparison.changes]
    before = _fields(comparison.before)
    return _document(_fields(comparison.after) | {"before": before, "changes": changes})


def fixes_json(fixes: "Fixes") -> str:
    fixes = masked(fixes)
    return _document(asdict(fixes) | {"check": _fields(fixes.check)})


def explanation_json(explanation: "Explanation") -> str:
    return _document(asdict(masked(explanation)))


def _fields(result: "Result") -> dict[str, Any]:
    fields = asdict(result)
    del fields["_profile"]
    del fields["output"]  # it may hold anything, and reports get attached to public issues
    return {"verdict": result.verdict, "card": fields["card"]} | fields


def _document(fields: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT} | fields, indent=2) + "\n"
