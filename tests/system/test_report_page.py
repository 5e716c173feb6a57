"""The page of one verdict: what it draws of real runs, and how it shows in a real browser."""

import base64
import io
import json
import pickle
import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

import harness
from harness.compare.options import CompareOptions
from harness.compare.picture import of_comparison
from harness.compare.traces import compare
from harness.picture import Curve, Map, Picture
from harness.report.html import write_page
from harness.report.thinning import peaks, thinned
from harness.trace.reader import Trace
from harness.trace.records import Step
from harness.trace.tensors import Fingerprint, Tensors
from harness.trace.writer import TraceWriter
from tests.browser import chromium, show
from tests.scripts import FIXTURES, WITHOUT_DROPOUT

HOSTILE = '<script>$x$</script><img src="//x">'
IN_HALVES = """
optimizer.zero_grad()
for half in (slice(0, 4), slice(4, 8)):
    (nn.functional.cross_entropy(net(x[half]), y[half]) / 2).backward()
optimizer.step()
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(tmp_path):
    def page(picture, **fields):
        fields = {"check": "compare", "verdict": "fail", "summary": "differs"} | fields
        write_page(harness.Verdict(picture=lambda: picture, **fields), tmp_path / "page.html")
        assert "could not be drawn" not in (tmp_path / "page.html").read_text()
        return tmp_path / "page.html"

    return page


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
    return [" ".join(text.split()) for text in browser.execute_script(script, selector)]


def test_a_failed_resume_shows_its_cause_first_and_then_three_figures(browser, cli, tmp_path):
    script, path = FIXTURES / "faults" / "loop.py", tmp_path / "resume.html"
    options = ["--html", str(path), "--crash-at", "15", "--resume-args", "--resume {checkpoint}"]
    command = ["python", str(script), "--fault", "momentum", "--out", "{dir}"]
    assert cli("resume", *options, "--", *command)[0] == 1
    browser.get_log("performance")
    show(browser, path)

    assert texts(browser, "h1")[0].startswith("fail resume: exact up to step 12")
    cause, figures = browser.find_element("css selector", ".cause"), texts(browser, "figure h3")
    assert re.match(r"(?s)optimizer-state .*loop\.py:52.*optimizer\.state_dict", cause.text)
    assert cause.rect["y"] < browser.find_element("css selector", "figure").rect["y"]
    facts = dict(zip(texts(browser, "dt"), texts(browser, "dd"), strict=True))
    assert "loop.py --fault momentum --out '{dir}' --resume" in facts["Command"]
    assert f"torch {torch.__version__}" in facts["Versions"]
    assert figures[:3] == ["loss", "Distance between the runs", "Where they differ"]
    assert texts(browser, ".key li")[:2] == ["first run", "second run, restarted from step 12"]
    drawn = texts(browser, "svg text")
    assert [drawn.count(mark) for mark in ("checkpoint 12", "crash 15", "first difference 13")] == [
        len(figures)
    ] * 3
    assert "It starts at step 13, in 0.weight:momentum_buffer" in texts(browser, "figure")[2]

    events = [json.loads(each["message"])["message"] for each in browser.get_log("performance")]
    asked = [e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [path.as_uri()]
    assert browser.get_log("browser") == []
    show(browser, path, width=360)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360


def test_names_from_users_files_stay_text(browser, page):
    curve = Curve([1, 2], [1.0, 2.0])
    odd = "_损失\x1b[31m\udcff"
    picture = Picture(
        labels=(HOSTILE, odd),
        curves={HOSTILE: [curve, curve]},
        distances={"$x$<b>": curve, odd: curve},
        map=Map(["<script>$x$", r"$\bad{$"], [1, 2], [[0, 1], [1, 1]]),
        bars={HOSTILE: 0.5},
        marks={"first difference": [2]},
    )
    cause = harness.Cause(id="unknown", detail=f"{HOSTILE}\n{HOSTILE}", fix=HOSTILE, where=HOSTILE)
    path = page(picture, summary=HOSTILE, causes=(cause,), notes=(HOSTILE,), details={"a": HOSTILE})
    show(browser, path)
    assert texts(browser, "script, img, b") == []
    assert texts(browser, "h1") == [f"fail compare: {HOSTILE}"]
    assert HOSTILE in {*texts(browser, "h3")} & {*texts(browser, "td")} & {*texts(browser, "li")}
    shown = {"$x$<b>", "<script>$x$", r"$\bad{$", r"_损失\x1b[31m\udcff"}
    assert shown <= set(texts(browser, "svg text"))


def test_at_100_000_steps_a_page_is_light_and_shows_one_spike_and_one_cell(browser, page):
    steps, random = np.arange(1, 100_001), np.random.default_rng(0)
    ours = 1 + random.random(len(steps))
    theirs = np.where(steps == 61_234, 9, ours)
    distances = np.zeros((300, len(steps)), dtype=np.float32)
    distances[171, 61_233] = 1
    names = [f"model.layers.{number}.self_attention.weight" for number in range(300)]
    path = page(
        Picture(
            curves={f"series {n}": [Curve(steps, ours), Curve(steps, theirs)] for n in range(50)},
            distances={f"series {n}": Curve(steps, random.random(len(steps))) for n in range(50)},
            map=Map(names, steps, distances),
            marks={"checkpoint": steps[::10], "first difference": [61_234]},
        )
    )
    assert path.stat().st_size < 600_000
    show(browser, path)
    assert f"It starts at step 61,234, in {names[171]}." in texts(browser, "figure")[2]
    assert "…layers.171.self_attention.weight" in texts(browser, "svg text")
    assert "The other series are not drawn." in texts(browser, "p")

    # On the screen, the second run's line alone reaches the top of the first panel.
    shot = browser.find_element("css selector", "svg").screenshot_as_png
    pixels = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), dtype=int)[50:100, :480]
    is_second = (abs(pixels - (0xC2, 0x41, 0x0C)) < 16).all(axis=2)
    columns = np.flatnonzero(is_second.any(axis=0))
    assert len(columns)
    assert (columns.mean() - 70) / 400 == pytest.approx(0.612, abs=0.01)
    for image in re.findall(r"base64,([^\"]+)", path.read_text()):
        cells = np.asarray(Image.open(io.BytesIO(base64.b64decode(image))))
        assert ((cells[..., 0] < 120) & (cells[..., 3] == 255)).any()


def test_thinning_keeps_every_extreme_in_its_place():
    steps, values = np.arange(100_000.0), np.zeros(100_000)
    values[[7, 50_001, 50_002]], values[60_000:70_000] = [3, -2, 5], np.nan
    kept = dict(zip(*thinned(steps, values), strict=True))
    assert len(kept) < 700
    assert (kept[7], kept[50_001], kept[50_002], kept[99_999]) == (3, -2, 5, 0)
    assert np.isnan([value for step, value in kept.items() if 60_400 < step < 69_600]).all()
    assert dict(zip(*peaks(steps, values), strict=True))[50_002] == 5


def test_the_start_of_a_difference_is_among_the_steps_that_are_read(tmp_path):
    def run(name, differs_from):
        folder = tmp_path / name
        folder.mkdir()
        manifest = FIXTURES / "traces" / "format-1" / "manifest.json"
        (folder / manifest.name).write_bytes(manifest.read_bytes())
        writer = TraceWriter(folder, {})
        writer.begin()
        for number in range(1, 5001):
            values = {"a": 1.0, "b": 1.0 + (number >= differs_from)}
            weights = {n: Fingerprint("float32", (), int(v), (v, *[0] * 7), v * v) for n, v in values.items()}  # fmt: skip
            writer.step(Step(number=number, weights=Tensors.of(weights), losses=[values["b"]]))
        writer.close()
        return Trace(folder).groups

    picture = of_comparison(compare(run("a", 9999), run("b", 3217), CompareOptions()))
    names, steps, distances = picture.map
    at = steps.index(3217)
    assert (names, steps[at - 1], len(steps) < 1100) == (["a", "b"], 3216, True)
    assert (distances[:, :at].any(), distances[:, at].tolist()) == (False, [0, 0.5])
    assert picture.distances["loss"].values.tolist() == [0] * 3216 + [0.5] * 1784


def test_a_match_within_rounding_lies_under_its_noise_floor_and_one_run_has_its_loss(loop, page):
    whole = loop(model=WITHOUT_DROPOUT)
    verdict = harness.check_match(whole, loop(model=WITHOUT_DROPOUT, step=IN_HALVES), rounding=True)
    picture = verdict.require().picture()
    ours, theirs = picture.curves["loss"]
    assert ours.values == pytest.approx(theirs.values, rel=1e-4)
    assert picture.noise_floors["gradients"].steps == [1, 2, 3]
    margins = [
        limit / distance
        for name, noise_floor in picture.noise_floors.items()
        for limit, distance in zip(noise_floor.values, picture.distances[name].values, strict=False)
        if distance
    ]
    assert min(margins) == pytest.approx(verdict.margin)
    assert "weights: noise floor" in page(picture).read_text()

    for alone in (harness.check_audit(whole), harness.check_compiled(whole)):
        assert alone.picture().curves["loss"] == [ours]
        assert alone.picture().marks["checkpoint"] == [6, 12, 18, 24]


def test_only_the_crash_that_is_judged_is_marked(loop):
    assert harness.check_resume(loop()).require().picture().marks["crash"] == [8]


def test_a_real_kill_is_marked_though_neither_run_went_through_it(loop):
    verdict = harness.check_resume(loop(), crash_at=15, crash="kill").require()
    picture = pickle.loads(pickle.dumps(verdict)).picture()
    assert picture.marks == {"checkpoint": [12], "crash": [15], "first difference": []}
    assert (picture.map.steps, picture.map.distances.any()) == (list(range(13, 25)), False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values", [[], [0.0], [np.nan, np.inf], [5e-324, 1.7e308], [-1.7e308, 1.7e308]], ids=str
)
def test_any_numbers_can_be_drawn_whatever_the_users_style(page, values):
    steps = list(range(len(values)))
    curve, sizes = Curve(steps, values), Curve(steps, np.abs(values))
    picture = Picture(
        curves={"a": [curve, Curve([], [])]},
        distances={"a": sizes},
        noise_floors={"a": sizes},
        map=Map(["a"], steps, [sizes.values]),
        bars=dict(zip("ab", sizes.values, strict=False)),
        marks={"first difference": steps[:1]},
    )
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        assert page(picture).read_text().count("<svg") == (3 if values else 0)
        assert matplotlib.rcParams["text.usetex"]


def test_a_verdict_keeps_its_page_without_pictures(cli, tmp_path):
    path = tmp_path / "page.html"
    assert cli("rerun", "--html", str(path), "--", "sh", "-c", "echo '<oops>'; exit 3")[0] == 2
    assert re.search(r"(?s)inconclusive.*status 3.*<pre>\| &lt;oops&gt;", path.read_text())
    lost = Path("gone").read_text
    write_page(harness.Verdict(check="rerun", verdict="fail", summary="odd", picture=lost), path)
    assert re.search(r"(?s)rerun: odd.*could not be drawn: FileNotFoundError", path.read_text())
