"""Fast-forwarding: it must find what running every step would."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest
from conftest import ROOT, MiB, kinds

import willfit
from willfit.analysis import analyse
from willfit.formats.capture_file import load_capture

LOOPS = ROOT / "tests/jobs/loops.py"
RERUN = ["count_out_of_reach", "skip_breaks_the_script", "hidden_time_limit"]
RUN_IN_FULL = [
    "growing_tensor",
    "outputs_joined",
    "padded_by_hand",
    "padded_beneath_a_level_peak",
    "sliced_beneath_a_level_peak",
    "sliced_beside_a_mask",
    "sliced_and_then_masked",
    "sliced_without_a_module",
    "padded_in_accumulation",
    "padded_in_short_epochs",
    "varied_and_rescaled",
    "varied_and_rescaled_in_epochs",
    "varied_and_rescaled_in_accumulation",
    "varied_and_rescaled_where_drawn",
    "rescaled_with_varied_validation",
]
NAMED = [
    name
    for name in re.findall(r"^def ([a-z]\w+)\(\):", LOOPS.read_text(), re.M)
    if name not in RERUN
]
TRAIN = """
        model = nn.Linear(256, 256).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def train(batch=torch.ones(64, 256)):
            model(batch.cuda()).sum().backward()
            optimizer.step()"""


def each_alone(names, tmp_path, steps=600, **options):
    path = tmp_path / "loops.willfit"
    willfit.check(
        [sys.executable, LOOPS, str(steps), *names], memory="800MiB", save=path, **options
    )
    with path.open("rb") as file:
        capture = load_capture(file, path.name)
    (run,) = capture.runs
    stages = [stage for stage in run.stages if stage.used_card]
    alone = [analyse(replace(capture, runs=[replace(run, stages=[each])])) for each in stages]
    return dict(zip(names, alone, strict=True))


def unreached_lines(path):
    with open(path, "rb") as file:  # the report lists only the first three
        notes = load_capture(file, file.name).runs[0].stages[0].notes
    return sorted({int(n.detail.split(":")[-1]) for n in notes if n.kind == "unreached-branch"})


def figures(result):
    step = result.first_failure.step if result.first_failure else -1
    return result.peak.allocated_bytes, result.need_bytes, step, result.stages[0].steps


def test_every_loop_that_is_listed_is_found():
    assert set(RUN_IN_FULL) <= set(NAMED)


@pytest.mark.parametrize(
    "names",
    [NAMED[::2], NAMED[1::2], list(map(str, range(12)))],
    ids=["written", "written too", "generated"],
)
def test_skipping_agrees_with_running_every_step(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skipping, full = each_alone(names, tmp_path), each_alone(names, tmp_path, no_skip=True)
    for name, result in skipping.items():
        assert result.complete, (name, result.gaps)
        assert figures(result) == pytest.approx(figures(full[name]), rel=0.01), name
        assert not {"no-fast-forward", "probe-error"} & set(kinds(result.assumptions)), name
        if name not in RUN_IN_FULL:
            assert result.stages[0].steps_skipped > 300, name
        grows = name in ("leak", "folds", "outputs_joined", "growing_tensor")
        assert ("growth" in kinds(result.findings)) == grows, name


@pytest.mark.parametrize("name", RERUN)
def test_a_job_that_skipping_upsets_is_run_again_in_full(name, tmp_path):
    result = each_alone([name], tmp_path)[name]
    assert (result.verdict, result.complete) == ("does-not-fit", True)
    (rerun,) = [each for each in result.assumptions if each.kind == "no-fast-forward"]
    assert (rerun.where or "").startswith("loops.py:") == (name == "count_out_of_reach")


def test_the_late_loss_and_its_condition(tmp_path):
    job = [sys.executable, ROOT / "examples/late_loss.py"]
    result = willfit.check(job, gpu="RTX 2060", save=tmp_path / "job.willfit")
    assert (result.verdict, result.complete, result.stages[0].steps) == (
        "does-not-fit",
        True,
        150_000,
    )
    assert result.first_failure.step == 5024
    assert result.first_failure.condition == "late_loss.py:13  step > 5000 and step % 32 == 0"
    assert (result.findings[0].kind, result.findings[0].step) == ("late-peak", 5024)
    assert result.stages[0].steps_skipped > 149_980
    assert (tmp_path / "job.willfit").stat().st_size < 50_000
    assert willfit.check(job, gpu="RTX 2060", steps=5000).peak.step < 3


def test_growth_is_named_with_its_line_and_rate(check):
    result = check(
        TRAIN
        + """
        total = 0
        for step in range(1_000_000):
            train()
            total += model(torch.ones(1024, 256).cuda()).sum()
        """
    )
    (growth,) = [finding for finding in result.findings if finding.kind == "growth"]
    room = result.card.capacity_bytes - result.overhead["context"]
    assert growth.step == result.first_failure.step == pytest.approx(room / MiB, rel=0.01)
    assert growth.where == "job.py:10"
    assert "by 1 MiB a step" in growth.text


LONG_SAMPLE = """
        import random, time
        class Texts(torch.utils.data.Dataset):
            def __len__(self):
                return 3000
            def __getitem__(self, index):
                time.sleep({delay})
                length = random.Random(index).randint(4000, 30_000)
                return torch.empty(length + 170_000 * ({is_long}), 256)
        for batch in torch.utils.data.DataLoader(Texts(), collate_fn=lambda rows: rows[0][None]):
            train(batch)
"""


def test_the_long_sample_is_found_and_run(check):
    source = LONG_SAMPLE.format(delay=0, is_long="str(index) == '2222'")  # no condition shows it
    result = check(TRAIN + source)
    full = check(TRAIN + source, no_skip=True)
    assert result.verdict == "fits"
    assert result.stages[0].steps_skipped > 2900
    assert result.peak.allocated_bytes == pytest.approx(full.peak.allocated_bytes, rel=0.01)
    assert result.need_range_bytes[0] <= full.need_bytes <= result.need_range_bytes[1]
    assert (result.findings[0].kind, result.findings[0].step) == ("long-sample", 2222)
    assert "batch 2,222 of Texts" in result.findings[0].text


@pytest.mark.parametrize(
    ("index", "ahead"), [(3, 0), (19, 0), (12, 1)], ids=["before any jump", "last", "prefetched"]
)
def test_a_long_sample_is_named_wherever_it_lies(check, index, ahead):
    result = check(
        TRAIN
        + f"""
        samples = [torch.empty(64, 256)] * 20
        samples[{index}] = torch.empty(200_000, 256)
        waiting = [samples[0]] * {ahead}
        for batch in torch.utils.data.DataLoader(samples):
            waiting.append(batch)
            train(waiting.pop(0))
        """
    )
    assert (result.findings[0].kind, result.findings[0].step) == ("long-sample", index + ahead)
    assert f"batch {index} of list, shaped [[1, 200000, 256]]" in result.findings[0].text


def test_a_late_phase_is_not_put_down_to_the_batch_that_it_ran_on(check):
    result = check(
        TRAIN
        + """
        class Texts:
            def __iter__(self):
                for index in range(3000):
                    yield torch.empty(min(100 + 20 * index, 1000), 256)
        for step, batch in enumerate(Texts()):
            train(batch.repeat(200, 1) if step == 2000 else batch)
        """
    )
    (late,) = result.findings
    assert (late.kind, late.step) == ("late-peak", 2000)
    assert re.search(r"when step == 2000, on the largest batch \(about .* of Texts,", late.text)


def test_varied_data_that_was_not_all_seen_rules_out_fits(check):
    result = check(TRAIN + LONG_SAMPLE.format(delay=0.05, is_long=False))
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["unseen-data"])


def test_branches_that_cannot_be_foreseen_rule_out_fits_if_they_use_the_card(check):
    result = check(
        TRAIN
        + """
        import time
        began, count = time.time(), torch.tensor(0)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1000)
        for step in range(100_000):
            train()
            schedule.step()
            torch.add(count, 1, out=count)
            if time.time() - began > 3600 and began:
                model(torch.ones(9999, 256).cuda())
            if time.time() - began > 600:
                print("still going")
            if schedule.get_last_lr()[0] < 1e-4:
                model(torch.ones(9999, 256).cuda())
            if count > 5000:
                model(torch.ones(9999, 256).cuda())
        """
    )
    assert result.verdict == "unknown"
    assert [(gap.kind, gap.where) for gap in result.gaps] == [
        ("unreached-branch", f"job.py:{line}") for line in (14, 18, 20)
    ]


def test_chance_decides_nothing_inside_a_branch_that_the_job_never_takes(check):
    result = check(
        TRAIN
        + """
        import random
        for step in range(10_000):
            train()
            lucky = random.random() < 1e-12
            if step == 20_000:
                if lucky:
                    model(torch.ones(9999, 256).cuda())
            if step == 5000:
                if lucky:
                    model(torch.ones(9999, 256).cuda())
            if lucky:
                if lucky:
                    model(torch.ones(9999, 256).cuda())
        """
    )
    assert sorted((gap.kind, gap.where) for gap in result.gaps) == [
        ("unreached-branch", f"job.py:{line}") for line in (15, 17)
    ]


def test_an_object_that_asks_the_clock_does_not_hide_a_branch(check):
    result = check(
        TRAIN
        + """
        import random, time
        class Timer:
            @property
            def due(self): return not time.time()
        timer, rang = Timer(), lambda: not time.time()
        for step in range(10_000):
            train()
            lucky = random.random() < 0.5
            if timer.due and random.random() < 0.5:
                model(torch.ones(9999, 256).cuda())
            if rang():
                if lucky:
                    model(torch.ones(9999, 256).cuda())
            if timer.due:
                if lucky:
                    model(torch.ones(9999, 256).cuda())
        """
    )
    assert result.verdict == "unknown"
    assert sorted((gap.kind, gap.where) for gap in result.gaps) == [
        ("unreached-branch", f"job.py:{line}") for line in (15, 18, 21)
    ]


def test_the_clock_is_followed_through_results_and_flags(check):
    result = check(
        TRAIN
        + """
        import time
        class Timer:
            began, rang, state = time.time(), False, {"late": False}
            def every(self, seconds):
                if time.time() - self.began > seconds:
                    return True
                return False
            def hourly(self):
                due = self.every(3600)
                return due and self.began
            def tick(self):
                global overdue
                now = time.time()
                if now - self.began > 3600:
                    self.rang = overdue = True
                self.state["late"] = now - self.began > 7200
            def has_rung(self):
                return self.rang
        timer, overdue = Timer(), False
        for step in range(10_000):
            train()
            timer.tick()
            if timer.every(60_000):
                print("a call that decides nothing comes first")
            due = timer.every(3600)
            if due:
                model(torch.ones(9999, 256).cuda())
            if timer.hourly():
                model(torch.ones(9999, 256).cuda())
            if timer.rang:
                model(torch.ones(9999, 256).cuda())
            if timer.state["late"]:
                model(torch.ones(9999, 256).cuda())
            if overdue:
                model(torch.ones(9999, 256).cuda())
            if timer.has_rung():
                model(torch.ones(9999, 256).cuda())
        """,
        save="job.willfit",
    )
    assert (result.verdict, unreached_lines("job.willfit")) == ("unknown", [32, 34, 36, 38, 40, 42])


def test_the_clock_is_followed_through_roundings_modes_and_events(check):
    result = check(
        TRAIN
        + """
        import datetime, threading, time
        class Job:
            IDLE, BUSY = range(2)
            mode, state = "train", IDLE
        def tick():
            if time.time() - began > 3600:
                Job.mode = "evaluate"
                Job.state = Job.BUSY
        began, born, due = time.time(), datetime.datetime.now(), threading.Event()
        for step in range(10_000):
            train()
            tick()
            elapsed = time.time() - began
            hours = elapsed // 3600
            age = datetime.datetime.now() - born
            if hours > 0:
                model(torch.ones(9999, 256).cuda())
            if age.days:
                model(torch.ones(9999, 256).cuda())
            if Job.mode == "evaluate":
                model(torch.ones(9999, 256).cuda())
            if Job.state == Job.BUSY:
                model(torch.ones(9999, 256).cuda())
            if due.is_set():
                model(torch.ones(9999, 256).cuda())
            if due.wait(0):
                model(torch.ones(9999, 256).cuda())
            third = len(Job.__name__) // 3
            if third < 0:
                model(torch.ones(9999, 256).cuda())
        """,
        save="job.willfit",
    )
    assert (result.verdict, unreached_lines("job.willfit")) == ("unknown", [22, 24, 26, 28, 30, 32])


def test_what_chance_does_to_data_casts_no_doubt_on_its_users(check):
    result = check(
        TRAIN
        + """
        import random
        class Data:
            flips, is_validating = 0, False
            def draw(self):
                self.batch = torch.ones(64, 256)
                if random.random() < 0.5 and self.flips >= 0:
                    self.batch, self.flips = self.batch.flip(0), 1
                    return self.batch
                return self.batch
        data = Data()
        for step in range(10_000):
            batch = data.draw()
            train(batch)
            if batch is None or data.batch is None or data.is_validating:
                model(torch.ones(9999, 256).cuda())
        """
    )
    assert (result.verdict, result.gaps) == ("fits", [])


def test_a_setting_that_is_off_rules_out_a_branch_but_the_jobs_own_flag_does_not(check):
    result = check(
        TRAIN
        + """
        import argparse, time
        args = argparse.Namespace(off=False, on=True, improved=False)
        def on_score():
            args.improved = True
        for step in range(100_000):
            train()
            if args.off and time.time() < 0:
                model(torch.ones(9999, 256).cuda())
            if args.on and time.time() < 0:
                model(torch.ones(9999, 256).cuda())
            if args.improved and time.time() < 0:
                model(torch.ones(9999, 256).cuda())
            if args.off or time.time() < 0:
                model(torch.ones(9999, 256).cuda())
        """
    )
    assert [(gap.kind, gap.where) for gap in result.gaps] == [
        ("unreached-branch", f"job.py:{line}") for line in (15, 17, 19)
    ]


def test_a_branch_that_waits_for_the_clock_or_chance_is_forced_in_each_state(check):
    result = check(
        TRAIN
        + """
        import random, time
        def take(mib):
            return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
        began, rarely, never, kept = time.time(), 1e-9, 0.0, []
        for step in range(100_000):
            train()
            if step == 60_000:
                kept = take(400)
            if time.time() - began > 3600:
                take(200)
            if random.random() < rarely:
                take(100)
            if random.random() < never:
                kept = [kept] * len(take(900))
            if time.time() - began > 7200:
                break
        """
    )
    assert ([gap.where for gap in result.gaps], result.stages[0].steps) == (["job.py:19"], 100_000)
    assert 600 * MiB < result.peak.allocated_bytes < 620 * MiB
    assert result.stages[0].steps_skipped > 99_900
    forced = [each.where for each in result.assumptions if each.kind == "forced-branch"]
    assert forced == ["job.py:15", "job.py:17"]


@pytest.mark.parametrize("no_skip", [True, False], ids=["as asked", "after skipping upset it"])
def test_running_every_step_does_not_bring_the_clock_or_chance_round(check, no_skip):
    result = check(
        TRAIN
        + """
        import random, time
        began, seen = time.time(), set()
        for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(200, 256))):
            train(batch)
            seen.add(step)
            elapsed = time.time() - began
            if elapsed > 3600:
                model(torch.ones(9999, 256).cuda())
            if random.random() < 1e-12:
                model(torch.ones(9999, 256).cuda())
            if random.random() < 0.5:
                model(torch.ones(999, 256).cuda())
            if len(seen) > 200:
                model(torch.ones(9999, 256).cuda())
        assert len(seen) == 200
        """,
        no_skip=no_skip,
    )
    assert (result.verdict, result.stages[0].steps_skipped) == ("unknown", 0)
    assert sorted((gap.kind, gap.where) for gap in result.gaps) == [
        ("unreached-branch", f"job.py:{line}") for line in (13, 15)
    ]
    assert "forced-branch" not in kinds(result.assumptions)


def test_evaluation_with_gradients_and_a_kept_checkpoint(check):
    result = check(
        TRAIN
        + """
        torch.save({"weight": torch.ones(50 << 20, device="cuda")}, "resume.pt")
        checkpoint = torch.load("resume.pt")
        for step in range(3):
            train()
        model.eval()
        outputs = [model(torch.ones(100_000, 256).cuda()) for _ in range(2)]
        """
    )
    places = {finding.kind: finding.where for finding in result.findings}
    assert (places["kept-checkpoint"], places["eval-with-grad"]) == ("job.py:8", "job.py:12")


def test_following_a_loop_keeps_no_tensor_alive_and_tracebacks_true(check):
    source = (
        TRAIN
        + """
        import gc
        gc.disable()
        def fit():
            for step in range(1000):
                first = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
                if step % 7 == 0 and step > 0:
                    train()
                train()
                del first
                torch.empty(90 << 20, dtype=torch.uint8, device="cuda")
            raise ValueError(step)
        fit()
        """
    )
    result = check(source)
    assert 100 * MiB < result.peak.allocated_bytes < 120 * MiB
    assert "line 17, in fit" in result.stages[0].error
    assert "ValueError: 999" in result.stages[0].error


@pytest.mark.slow
def test_a_late_error_is_reported_when_there_is_no_time_to_confirm_it(check):
    source = """
        for step in range(10**8):
            train()
        raise ValueError("late")
    """
    result = check(TRAIN + source, timeout=25)
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["script-failed"])
    assert "ValueError: late" in result.gaps[0].text


def test_a_late_error_is_reported_when_there_are_too_many_allocations_to_confirm_it(check):
    source = """
        import sys
        (steps,) = (each for name, each in sys.modules.items() if name.endswith(".record.steps"))
        steps.MOST_ALLOCATIONS = 5000  # the real limit takes minutes to reach
        for step in range(10**8):
            train()
        raise ValueError("late")
    """
    result = check(TRAIN + source)
    assert (result.verdict, kinds(result.gaps)) == ("unknown", ["script-failed"])
    assert "ValueError: late" in result.gaps[0].text


def test_frames_are_read_rightly():
    assert subprocess.check_output(
        [sys.executable, ROOT / "tests/jobs/frame_layouts.py"], text=True
    )


def test_loops_inside_one_of_unknown_length_are_not_searched_for_ever(check):
    source = f"""{TRAIN}
        import numpy
        for frame in numpy.arange(12):
            for chunk in range(30):
                for layer in range(30):
                    if layer % 10 == 0:
                        train()
    """
    result = check(source, timeout=100)
    assert (result.verdict, result.stages[0].steps) == ("fits", 12 * 30 * 3)
