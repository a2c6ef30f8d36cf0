"""Branches and loops that a made-up value decides."""

import pytest
from conftest import GiB, kinds

MODEL = "        model, x = nn.Linear(8, 8).cuda(), torch.ones(8).cuda()"


def test_conditions_lead_into_work_and_away_from_errors(check):
    result = check(
        MODEL
        + """
        y, entered = model(x), []
        assert (y > 5).all()
        if (y < 0.99).any():
            raise ValueError
        if not (y > 5).all():
            raise ValueError
        if (y > 5).any():
            entered.append(model(x))
        if ((y > 5) & (x == 0)).any():  # the known half rules this out
            entered.clear()
        for _ in range(3):
            if y.sum() < 100:
                continue
            entered.append(model(x))
        assert len(entered) == 4
        """
    )
    assert result.verdict == "fits", (result.gaps, result.output)


def test_early_stopping_does_not_cut_the_job_short(check):
    result = check(
        MODEL
        + """
        class EarlyStopping:
            def __init__(self, patience):
                self.patience, self.bad = patience, 0
            def __call__(self, score):
                self.bad += 1
                return self.bad >= self.patience
        def score():
            return model(x).sum().item()

        stopper = EarlyStopping(2)
        for epoch in range(30):
            if stopper(score()):
                break
        assert epoch == 29

        def fit():
            best, waited = 0, 0
            for epoch in range(30):
                now = score()
                if now > best:
                    best, waited = now, 0
                else:
                    waited += 1
                    if waited >= 3:
                        break
            return epoch
        assert fit() == 29
        """
    )
    assert result.verdict == "fits", (result.gaps, result.output)
    assert "no-early-stop" in kinds(result.assumptions)


def test_loops_that_wait_for_a_value_end(check):
    result = check(
        MODEL
        + """
        with torch.no_grad():
            while model(x).norm() > 1e-6:
                pass
            error = 1
            while error > 1e-9:
                error = model(x).abs().max().item()
            before = None
            while True:
                now = model(x).sum().item()
                if before is not None and abs(now - before) < 1e-12:
                    break
                before = now
            while not torch.allclose(model(x), x):
                pass
            rounds = 0
            while model(x).norm() > 1e-6 and rounds < 50:
                rounds += 1
            assert rounds == 50
        """
    )
    assert result.verdict == "fits", (result.gaps, result.output)
    ended = [remark.where for remark in result.assumptions if remark.kind == "loop-ended"]
    assert ended == ["job.py:4", "job.py:8", "job.py:11", "job.py:15"]


CUT_SHORT = {
    "value-dependent-loop": """
        def validate():
            return model(x).sum().item()
        for epoch in range(100):
            if validate() < 100:
                break
    """,
    "value-dependent-branch": """
        spares = {}
        if model(x).sum().item() > 100:
            spares["large"](model(x))
    """,
    "early-stopping": """
        class EarlyStopping: pass
        stopper = EarlyStopping()
        model(x).sum().item()
    """,
    "never-trained": """
        optimizer = torch.optim.Adam(model.parameters())
        losses = filter(lambda loss: loss.item() > 100, [model(x).sum()])
        list(map(torch.Tensor.backward, losses))
    """,
}


@pytest.mark.parametrize("kind", CUT_SHORT)
def test_work_that_a_made_up_value_may_have_skipped_rules_out_fits(check, kind):
    result = check(MODEL + CUT_SHORT[kind])
    assert (result.verdict, kinds(result.gaps)) == ("unknown", [kind])


def test_a_wait_that_grows_is_said_neither_to_fit_nor_to_fail(check):
    result = check(
        """
        model, tokens = nn.Linear(1024, 1024).cuda(), torch.ones(1, 1024).cuda()
        with torch.no_grad():
            while model(tokens).max() < 0.5:
                tokens = tokens.repeat(2, 1)
        """
    )
    assert result.need_bytes > 20 * GiB
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["value-dependent-loop"])


def test_a_branch_that_only_makes_a_scalar_is_not_missed(check):
    result = check("""
        model, x = nn.Linear(8, 8).cuda(), torch.ones(4, 8).cuda()
        if (model(x) > 1).any():
            loss = model(x).mean()
        else:
            loss = torch.tensor(0.0, device=x.device)
    """)
    assert result.verdict == "fits", result.gaps
