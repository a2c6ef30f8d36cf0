"""The HTML report, in Chromium with no network. Any console error or request fails a test."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from captures import capture_of, result_of, training
from conftest import ROOT, cli
from playwright.sync_api import expect, sync_playwright

import willfit
from willfit.formats.capture.file import dump_capture
from willfit.units import size_text

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
MARKUP = "</script><img src=x onerror=alert(1)>{{7*7}}$$a$$"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which(os.environ.get("WILLFIT_BROWSER", "chromium"))
    assert path, "Install Chromium, or name a browser like it in WILLFIT_BROWSER."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    problems, contexts = [], []

    def visit(html, ready="html[data-ready]", **options):
        path = tmp_path / f"page{len(contexts)}.html"
        path.write_text(html, encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda said: said.type in ("error", "warning") and problems.append(said))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda sent: sent.url == path.as_uri() or problems.append(sent))
        page.goto(path.as_uri())
        page.wait_for_selector(ready)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not problems


def picture(page, section):
    expect(page.locator(".plot > [inert]")).to_have_count(2)
    return page.locator(f"#{section} canvas").first.evaluate("canvas => canvas.toDataURL()")


def redraws(page, section, action):
    before = picture(page, section)
    action()
    for _ in range(100):
        if picture(page, section) != before:
            return True
        page.wait_for_timeout(50)
    return False


def test_clicking_through_a_real_jobs_page(visit, write):
    job = [sys.executable, ROOT / "examples/late_loss.py"]
    checked = cli("check", "--gpu", "RTX 2060", "--html", "job.html", "--", *job)
    page = visit(Path("job.html").read_text())
    expect(page.locator("h1")).to_have_text(checked.stdout.splitlines()[0])
    expect(page.locator("#findings")).to_contain_text("step 5,024 takes")
    expect(page.locator("#cards")).to_contain_text("T4")
    expect(page.locator("#assumptions")).to_contain_text("were skipped")
    expect(page.locator("#verdict")).to_contain_text("skipped as repeats")
    for link in page.locator("nav a").all():
        link.click()
        expect(page.locator(link.get_attribute("href"))).to_be_in_viewport()
    for summary in page.locator("#lines summary, #cards summary").all():
        summary.click()
    expect(page.locator("#lines .stack").first).to_contain_text("loss = model(images)")

    caption, plot = page.locator("#job figcaption"), page.locator("#job .plot")
    page.mouse.move(0, 0)
    plot.hover(position={"x": 70, "y": 100})
    expect(caption).to_contain_text(re.compile(r"step \d, [a-z]"))  # one of the first
    assert redraws(page, "job", page.locator("#job >> text=Zoom in").click)
    assert redraws(page, "job", page.locator("#job >> text=Zoom out").click)
    places = {"source_position": {"x": 200, "y": 99}, "target_position": {"x": 400, "y": 99}}
    assert redraws(page, "job", lambda: plot.drag_to(plot, **places))
    assert redraws(page, "step", page.locator("[data-series=activations]").click)
    assert redraws(page, "step", page.locator("#theme").click)


def test_the_keyboard_reaches_everything(visit):
    result = result_of(training(batch=8))
    page = visit(result.to_html())
    slider, caption = page.locator("#job input"), page.locator("#job figcaption")
    expect(caption).to_contain_text(f"{size_text(result.peak.allocated_bytes)}: step 5,005")
    controls = page.locator("a, button, input, summary").locator("visible=true").all()
    for control in controls:
        page.keyboard.press("Tab")
        expect(control).to_be_focused()
    slider.press("Home")
    expect(caption).to_have_text("8 MiB: step 0, load train.py:5 model = Model().cuda()")
    slider.press("ArrowRight")
    assert slider.get_attribute("aria-valuetext").startswith("16 MiB")
    assert redraws(page, "step", lambda: page.locator("[data-series=weights]").press("Space"))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_phone_needs_no_sideways_scrolling(scheme, visit):
    stages = training(name="a_long_name" * 9 + ".py", code="x" * 200), training(batch=2)
    page = visit(result_of(*stages).to_html(), color_scheme=scheme, **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    paper = "rgb(255, 255, 255)" if scheme == "light" else "rgb(20, 24, 29)"
    expect(page.locator("body")).to_have_css("background-color", paper)
    page.locator("#job .plot").tap(position={"x": 62, "y": 100})
    expect(page.locator("#job figcaption")).to_contain_text("a_long_name")


def test_users_text_stays_text(visit):
    stages = training(name="$$<b>$$", code=MARKUP + "\ud800"), training(name=MARKUP, layers=2)
    page = visit(result_of(*stages, command=["python", MARKUP]).to_html())
    assert page.locator("img").count() == 0
    for section in "#verdict", "#lines", "#job":
        expect(page.locator(section)).to_contain_text(MARKUP)


def test_the_page_holds_no_variables_or_tokens(monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "from-the-environment")
    monkeypatch.setenv("ANYTHING", "not-even-this")
    token = "hf_" + "a1" * 17
    command = ["env", "PLACE=hidden1", "bash", "-c", "DB='hidden 2' python a.py --token hidden3"]
    command += ["--api-key", "hidden4", "--password=hidden5", "https://me:hidden6@host/a?s=hidden7"]
    command += ["--tokenizer", "gpt2", "--max-tokens=512", "lr=3"]
    code = f"load('{token}', 'from-the-environment', password='hidden8')"
    result = result_of(training(batch=8, code=code), command=command)
    comparison = willfit.compare(result_of(training()), result)
    for page in result.to_html(), comparison.to_html():
        for secret in token, "from-the-environment", "not-even-this", "hidden 2":
            assert secret not in page
        assert not [number for number in range(1, 9) if f"hidden{number}" in page]
        assert "--tokenizer gpt2 --max-tokens=512 lr=3" in page


def test_a_long_job_is_thinned_but_keeps_its_peak_and_its_skips():
    short, long = (result_of(training(layers=100, steps=steps)) for steps in (10, 100))
    assert len(long.to_html()) < 1.02 * len(short.to_html())
    profile = long._profile
    for moments in profile.job, profile.peak_step:
        (peak,) = (moment for moment in moments if "peak" in moment.mark)
        assert peak.allocated_bytes == long.peak.allocated_bytes
        assert sum("failure" in moment.mark for moment in moments) == 1
    assert all(sum(each.parts.values()) == each.allocated_bytes for each in profile.peak_step)
    assert [(each.step, each.skipped_steps) for each in profile.job if each.skipped_steps] == [
        (98, 5000)
    ]


def test_a_job_that_never_used_the_card_has_a_page(visit):
    page = visit(cli("check", "--html", "-", "--", "true").stdout)
    expect(page.locator("header")).to_contain_text("Could not tell. The job never used the GPU")


def test_the_page_of_two_captures(visit, write):
    for name, batch in ("a", 8), ("b", 1):
        Path(name).write_bytes(dump_capture(capture_of(training(batch))))
    for _ in range(2):  # it may replace its own file
        assert cli("report", "a", "b", "--html", "both.html").returncode == 0
    page = visit(Path("both.html").read_text())
    expect(page.locator("h1")).to_contain_text("Need fell by")
    expect(page.locator("tr", has_text="loss = model(x)").first).to_contain_text("-")
    mine = write("<!doctype html>mine", "index.html")
    assert cli("report", "a", "--html", mine).returncode == 2
    assert mine.read_text() == "<!doctype html>mine"


def test_a_result_displays_itself_in_a_notebook(visit):
    bundle = result_of(training(code=MARKUP))._repr_mimebundle_()
    page = visit('<meta charset="utf-8">' + bundle["text/html"], ready="summary")
    expect(page.locator("pre")).to_have_text(bundle["text/plain"])
    page.locator("summary").click()
    frame = page.frame_locator("iframe")
    frame.locator("nav >> text=The peak step").click()
    expect(frame.locator("#step figcaption")).to_contain_text("the peak")
    expect(frame.locator("#step canvas").first).to_have_attribute("width", "992")
