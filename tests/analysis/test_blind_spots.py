"""What willfit did not see, or does not understand, rules out "fits"."""

import pytest
from captures import result_of, training
from conftest import kinds

from willfit.formats.capture import Note

LOOP = """
        model = nn.Linear(8, 8).cuda()
        for step in range(20):
            model(torch.ones(8).cuda()).sum().backward()
"""


@pytest.mark.parametrize(
    ("note", "gap"),
    [
        (Note("from-a-later-release"), "unknown-note"),
        (Note("probe-error", detail="Traceback\nKeyError: 3"), "probe-error"),
        (Note("unsupported", detail="cuGetExportTable"), "unsupported-call"),
    ],
)
def test_a_note_that_may_be_a_warning(note, gap):
    stage = training()
    assert result_of(stage).verdict == "fits"
    stage.notes.append(note)
    result = result_of(stage)
    assert (result.verdict, kinds(result.gaps)) == ("unknown", [gap])


def test_a_job_under_another_trace_function(check):
    result = check("        import sys; sys.settrace(lambda *_: None)" + LOOP)
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["unwatched"])


def test_a_model_that_is_never_called(check):
    result = check("model = nn.Linear(8, 8).cuda()")
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["never-called"])
