"""Each format gives the right numbers, however the file was saved, or a clear error."""

import gzip
import io
import json
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import harness
from harness.checks.logs import compare_logs
from harness.logs import files
from harness.logs.formats import patterns
from harness.logs.read import read_log
from tests.logs import (
    FORMATS,
    SAMPLES,
    TEXT_FORMATS,
    after,
    event,
    events,
    loss,
    record,
    rows,
    save,
)


@pytest.fixture
def read(tmp_path):
    def read(content, pattern=None):
        path = content if hasattr(content, "exists") else save(tmp_path / "log", content)
        log = read_log(path, "log", pattern and patterns.compiled(pattern))
        return {
            name: dict(zip(series.steps.tolist(), series.values.tolist(), strict=True))
            for name, series in log.series.items()
        }

    return read


SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "doubled-cr": lambda text: text.replace("\n", "\r\r\n"),
    "old-mac": lambda text: text.replace("\n", "\r"),
    "blank-rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "comment": lambda text: f"// run 3\n{text}",
    "code-fence": lambda text: f"```\n{text}```\n",
    "no-line-end": str.rstrip,
    "zeros-at-the-end": lambda text: text + "\0" * 100,
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-without-its-end": lambda text: gzip.compress(text.encode())[:-8],
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_how_a_file_was_saved_changes_nothing(read, saving):
    for write in TEXT_FORMATS.values():
        found = read(SAVINGS[saving](write(rows(9, 11))))
        assert found["loss"] == {step: loss(step) for step in (9, 10, 11)}


@pytest.mark.parametrize(
    "text",
    [
        "step;loss\n999;0,5\n1000;1234,25\n",
        "step;loss\n999;0,5\n1.000;1.234,25\n",
        "step\tloss\n999\t0,5\n1 000\t1 234,25\n",
        'step,loss\n999,0.5\n"1,000","1,234.25"\n',
        'step,loss\n999,"0,5"\n1000,"1234,25"\n',
        "sep=;\nRun 3; by step; seed 0\n;;\nstep;loss;\n999;0.5;\n;;\n1000;1234.25;\n",
        " Step , loss \n 999 , 0.5 \n1000.0, 1.23425E+03\n",
        "# seed 0\n# step,loss\n999,0.5\n# resumed\n1000,1234.25\n",
        'step,loss,note\n999,0.5\n1000,1234.25,"a, b"\n',
        'step,loss\n999,tensor(0.5000)\n1000,"tensor(1234.2500, grad_fn=<MeanBackward0>)"\n',
        "step,loss\n999,0.5\nloss,step\n1234.25,1000\n",
        "step,loss\n999,0.5\n1000,1234.25\n1001,N/A\nmean,617.4\n",
        "epochs,3\nlr,0.1\n\nstep,loss\n999,0.5\nstep,loss\n1000,1234.25\n",
        "step,tag,value\n999,loss,0.5\n1000,loss,1234.25\n",
        "step,tag,value\n999,loss,0.5\n1000, loss ,1234.25\n",
        "Epoch  loss\n999/1000  0.5\nEpoch  loss\n1000/1000  1234.25\n",
        "| step | loss |\n|---|---|\n| 999 | 0.5 |\n| 1000 | 1234.25 |\n",
        "  step     loss\n   999      0.5\n  1000  1234.25\n",
        "# step loss\n9.99e+02 5.0e-01\n1.0e+03 1.23425e+03\n",
        "\rstep\u00a0loss\n999 0.5\n1000 1234.25\n",
        '[{"step": 999, "loss": 0.5}, {"step": "1000", "loss": "1234.25"}]',
        '{"step": [999, 1000], "loss": [0.5, 1234.25]}',
        'Run 3\n{"step": [999, 1000], "loss": [0.5, 1234.25]}\n# the end\n',
        '{\n  "step": 999,\n  "loss": 0.5\n}\n{\n  "step": 1000,\n  "loss": 1234.25\n}\n',
        'starting\n{"lr": 1}\n{"_step": 0, "step": 999, "loss": 0.5}\n{"step": 1000, "loss": 1234.25}\n',
        "epoch 999: loss 0.5\nepoch 1000: loss 1234.25\n",
    ],
)
def test_tables_and_records_as_people_write_them(read, text):
    found = read(text)
    found.pop("_step", None)
    if "mean" in text:
        assert found.pop("loss in 'below steps 999 to 1001'") == {1001: 617.4}
    assert found == {"loss": {999: 0.5, 1000: 1234.25}}


def test_a_table_keeps_every_bit_and_tells_nan_from_empty(read):
    values = [0.00012345678901234567, math.nextafter(0.3, 1), -math.inf]
    found = read("step,x\n" + "".join(f"{n},{x!r}\n" for n, x in enumerate(values)) + "3,\n4,nan\n")
    assert math.isnan(found["x"].pop(4))
    assert found["x"] == dict(enumerate(values))


@pytest.mark.parametrize(
    ("line", "step", "values"),
    [
        ("step 10: loss 2.31, lr=3e-4", 10, {"loss": 2.31, "lr": 3e-4}),
        ("\x1b[1;32mstep 10\x1b[0m: loss \x1b[31m2.31\x1b[0m", 10, {"loss": 2.31}),
        (
            "2 | 939: batch xmean:-0.01 - conv1/weight:2.6",
            939,
            {"epoch": 2, "batch xmean": -0.01, "conv1/weight": 2.6},
        ),
        ("2026-01-02 10:11:12,345 INFO train.py:41 pid 77 step=1,000 loss=.5", 1000, {"loss": 0.5}),
        (
            "iter 10: loss 2.31, time 12.5ms, mfu 3.1%",
            10,
            {"loss": 2.31, "time (ms)": 12.5, "mfu": 3.1},
        ),
        (
            "step 10 | train loss 2.3 | val loss 2.4 | 1200 tok/s",
            10,
            {"train loss": 2.3, "val loss": 2.4, "(tok/s)": 1200},
        ),
        ("Epoch [1/5], Step [100/600], Loss: 0.3", 100, {"epoch": 1, "Loss": 0.3}),
        (
            "Epoch: [2][ 10/938]\tLoss 0.53 (0.61)\tAcc@1 75.0",
            10,
            {"epoch": 2, "Loss": 0.53, "Loss #2": 0.61, "Acc@1": 75},
        ),
        ("Train Epoch: 1 [640/60000 (1%)]\tLoss: 0.5", 640, {"epoch": 1, "Loss": 0.5}),
        ("[1,  2000] loss: 2.2", 2000, {"epoch": 1, "loss": 2.2}),
        ("[10/100] loss=inf top-1=0.5", 10, {"loss": math.inf, "top-1": 0.5}),
        ("{'kl': 3, 'loss': 0.5, 'global_step': 7}", 7, {"kl": 3, "loss": 0.5}),
        (
            "step 7 loss tensor(0.5, device='cuda:0', grad_fn=<NllLossBackward0>) lr [0.1]",
            7,
            {"loss": 0.5, "lr": 0.1},
        ),
        ("step 7 loss 0.5 tok/s 1200", 7, {"loss": 0.5, "tok/s": 1200}),
        (
            "Namespace(steps=9, epochs=2, lr=0.1)\nGoing from step 6 to 9\nstep 7: loss 0.5",
            7,
            {"loss": 0.5},
        ),
        ("step 7: 2.5, |g|=1.5, D(G(z)): 0.5", 7, {"value": 2.5, "|g|": 1.5, "D(G(z))": 0.5}),
        ("Test: [7/79] loss 0.5", 7, {"test/loss": 0.5}),
        ("[eval] step 7: loss 0.5", 7, {"eval/loss": 0.5}),
        ("[rank1] step 7: loss 0.5", 7, {"rank1/loss": 0.5}),
        ("step 7: loss 0.5\nsaved to out/7.pt\nval_loss: 0.6", 7, {"loss": 0.5, "val_loss": 0.6}),
        ("Resuming from step 6, lr 0.1\nstep 7: loss 0.5.", 7, {"loss": 0.5}),
        (
            "Epoch 1/3\n7/7 [======] - 3s 2ms/step - loss: 0.5",
            1,
            {"(s)": 3, "(ms/step)": 2, "loss": 0.5},
        ),
        ("\r 7%|#  | 7/99 [00:01<00:09, 9.9it/s]step 7: loss 0.5", 7, {"loss": 0.5}),
    ],
)
def test_console_lines(read, line, step, values):
    assert read(line + "\n") == {name: {step: value} for name, value in values.items()}


@pytest.mark.parametrize("drawn_every", [1, 3])
@pytest.mark.parametrize("order", ["values first", "count first", "no refresh"])
def test_a_real_bar_gives_each_value_to_its_own_step(read, order, drawn_every):
    from tqdm import tqdm

    output = io.StringIO()
    options = {"mininterval": 0, "miniters": drawn_every, "colour": "green", "file": output}
    if order == "count first":
        with tqdm(total=12, initial=3, **options) as bar:
            for step in range(4, 13):
                bar.update()
                bar.set_postfix(loss=step / 4)
    else:
        for step in (bar := tqdm(range(4, 13), total=12, initial=3, **options)):
            bar.set_postfix(loss=step / 4, refresh=order == "values first")
    found = read(output.getvalue())["loss"]
    assert {6, 9, 12} <= set(found)
    assert found == {step: step / 4 for step in found}


@pytest.mark.parametrize(
    "pattern",
    [
        r"T(?P<step>\d+) loss=(?P<loss>\S+) kl=(?P<kl>\S+)",
        r"T(?P<step>\d+)|(?P<name>\w+)=(?P<value>\S+)",
        r"T(?P<step>\d+)",
    ],
)
def test_a_pattern_describes_other_lines(read, pattern):
    assert read("hello\nT7 loss=0.5 kl=2\n", pattern) == {"loss": {7: 0.5}, "kl": {7: 2}}


def test_every_kind_of_scalar_in_an_event_file(read):
    path = SAMPLES / "events.out.tfevents.kinds"
    quarters = {step: step / 4 for step in range(4)}
    expected = dict.fromkeys(["simple", "float", "double", "packed", "half", "bfloat"], quarters)
    assert read(path) == expected | {"negative": {step: -step for step in range(4)}}
    assert set(read_log(path, "").unread) == {"vector", "histogram", "remark/text_summary"}


def test_the_checksum_of_a_large_record_is_checked(read):
    before, image = event(1, b"loss", 0.5), event(1, b"sample", b"x" * 5000)
    rest = event(2, b"loss", 0.25)
    assert read(before + image + rest) == {"loss": {1: 0.5, 2: 0.25}}
    with pytest.raises(harness.UsageError, match="record 2 is damaged"):
        read(before + image.replace(b"x", b"y", 1) + rest)
    with pytest.raises(harness.UsageError, match="record 2 is damaged"):
        read(before + record(b"\x2a\x09no event") + rest)
    # A power cut in the middle of the last record.
    assert read(before + image[:2000] + bytes(4000)) == {"loss": {1: 0.5}}


@pytest.mark.parametrize("format", ["csv", "jsonl", "state", "console", "ignite", "events"])
@pytest.mark.parametrize(
    ("encoding", "first", "second", "shown"),
    [
        ("utf-8", "потеря", "ошибка", "потеря"),
        ("utf-16", "потеря", "ошибка", "потеря"),
        ("cp1251", "потеря", "ошибка", r"\xef\xee\xf2\xe5\xf0\xff"),
        ("cp1252", "côté", "cété", r"c\xf4t\xe9"),
    ],
)
def test_names_stay_apart_in_any_encoding(tmp_path, format, encoding, first, second, shown):
    def log(name, value):
        records = rows(1, 6, loss=None, lr=None, **{first: value, second: lambda _: 3.5})
        if format == "events":
            return save(tmp_path / name, events(records, encoding.replace("16", "8")))
        text = TEXT_FORMATS[format](records)
        for each in (first, second):
            text = text.replace(json.dumps(each), f'"{each}"')
        return save(tmp_path / name, text.encode(encoding))

    sound = log("a", loss)
    assert compare_logs(sound, log("b", loss)).require().steps_compared == 6
    verdict = compare_logs(sound, log("b", after(4, lambda _: 9.5)))
    assert (verdict.first_step, verdict.difference.name) == (4, shown)
    assert len(verdict.details["series"].keys() - {"epoch"}) == 2


@pytest.mark.parametrize(
    "line", [b"\xffstep 7: loss 0.5", b"step 7 \x96 loss 0.5\xff", b"step \xa07: \xffloss=\xa00.5"]
)
def test_a_stray_byte_is_no_part_of_a_name(read, line):
    assert read(line + b"\n") == {"loss": {7: 0.5}}


def test_an_accent_may_be_a_character_of_its_own(tmp_path):
    a = save(tmp_path / "a", "step 1: précision 0.5\n")
    b = save(tmp_path / "b", "step 1: pre\u0301cision 0.25\n")
    assert compare_logs(a, b).difference.name == "précision"


def test_a_windows_path_in_json_is_no_undecodable_byte(read):
    line = json.dumps({"step": 1, "C:\\xe9": 1, "D:\\é": 2}, ensure_ascii=False)
    assert list(read(line.encode("cp1252"))) == ["C:\\xe9", "D:\\\\xe9"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_may_be_cut_within_a_character(tmp_path, encoding):
    lines = [f"🚀 step {step}: loss {loss(step)} ✓\n" for step in range(1, 5)]
    whole = save(tmp_path / "whole", "".join(lines))
    data = "".join(lines).encode(encoding)
    for end in range(len("".join(lines[:-1]).encode(encoding)) + 1, len(data)):
        assert compare_logs(whole, save(tmp_path / "cut", data[:end])), data[:end]


@pytest.mark.parametrize(
    "text",
    [
        '{"step": 1, "a/b": 0.25, "a": {"b": 0.75}}\n',
        '{"step": 1, "x by epoch": 0.25}\n{"epoch": 1, "x": 0.75}\n',
        "step,x #4,x,x\n1,0.25,0.5,0.75\n",
        "step,tag,value,x\n1,a/x,0.25,\n1,a,,0.75\n",
        "step,split,mode,x\n1,val,,0.25\n1,,val,0.75\n",
        "step,x,x (2)\n1,0.5,0.25\n1,0.75,\n",
        "\r1/2 [00:01<00:01, 1it/s, loss=0.5]\nprinted loss: 0.25, loss: 0.75\n",
    ],
)
def test_no_series_hides_another_that_gets_the_same_name(tmp_path, text):
    sound = save(tmp_path / "a", text)
    assert compare_logs(sound, sound)
    for value in ("0.25", "0.75"):
        faulty = save(tmp_path / "b", text.replace(value, "9.5"))
        assert compare_logs(sound, faulty).first_step == 1, value


def test_a_name_is_not_paired_with_one_of_two_like_it(tmp_path):
    a = save(tmp_path / "a", "step,acc,D_loss,d_loss\n1,0.5,1,2\n")
    b = save(tmp_path / "b", "step,acc,D loss\n1,0.5,1\n")
    details = compare_logs(a, b).require().details
    assert [log["only_series"] for log in details["logs"]] == [["D_loss", "d_loss"], ["D loss"]]


def test_a_folder_is_one_log(tmp_path, read):
    for name, first in (("version_10/train", 3), ("version_9/train", 1), ("version_9/val", 2)):
        records = rows(first, 3, loss=lambda _, first=first: first, lr=None)
        save(tmp_path / "logs" / name / "events.out.tfevents.1", records, "events")
    save(tmp_path / "logs" / "events.out.tfevents.killed", b"")
    save(tmp_path / "logs" / "._events.out.tfevents.1", b"\0\5\26\7")
    assert read(tmp_path / "logs") == {"train/loss": {1: 1, 2: 1, 3: 3}, "val/loss": {2: 2, 3: 2}}


def test_files_with_similar_names_are_not_appended_to_each_other(tmp_path, read):
    for name in ("metrics.csv.bak", "val_metrics.csv", "metrics.csv"):
        save(tmp_path / "logs" / name, f"step,{name}\n1,0.5\n")
    assert list(read(tmp_path / "logs")) == ["metrics.csv"]


def test_the_remedy_for_a_header_in_another_language_works(read):
    text = "Schritt;Verlust\n1;0,5\n2;0,25\n"
    with pytest.raises(harness.UsageError, match=r"name the column .* 'step'"):
        read(text)
    assert read(text.replace("Schritt", "step")) == {"Verlust": {1: 0.5, 2: 0.25}}


@pytest.mark.parametrize("format", [each for each in FORMATS if each != "state"])
def test_a_last_line_may_be_cut_anywhere(tmp_path, format):
    tiny = {"lr": lambda step: step * 1.25e-7}
    whole = save(tmp_path / "whole", rows(1, 12, **tiny), format)
    shorter = save(tmp_path / "shorter", rows(5, 11, **tiny), format).read_bytes()
    data = save(tmp_path / "cut", rows(5, 12, **tiny), format).read_bytes()
    for end in range(len(shorter) + 1, len(data)):
        verdict = compare_logs(whole, save(tmp_path / "cut", data[:end]))
        # An event file that ends between two records shows no sign of a cut.
        assert verdict or (format == "events" and verdict.difference.aspect == "length"), data[:end]
    faulty = save(tmp_path / "cut", rows(5, 12, **tiny, loss=after(12, lambda _: 9.5)), format)
    assert compare_logs(whole, save(faulty, faulty.read_bytes()[:-1])).first_step == 12


@pytest.mark.parametrize("format", ["csv", "jsonl", "console", "ignite"])
def test_a_restart_may_append_to_a_line_that_was_cut(tmp_path, format):
    write = TEXT_FORMATS[format]
    restart = write(rows(21, 60))
    for appended in {restart, restart.removeprefix("step,loss,lr\n")}:
        verdict = compare_logs(save(tmp_path / "log", write(rows(1, 30))[:-4] + appended), None)
        assert verdict.require().steps_compared in (8, 9)
        assert "a crash cut it off" in str(verdict)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \n", "is empty"),
        (bytes(range(256)) * 4, "is binary"),
        (b"\x1f\x8b" + bytes(range(40)), "damaged gzip"),
        ("just some words\n", "no step with a value.*--pattern"),
        ("loss,lr\n0.5,0.1\n", "no step with a value"),
        ("step,loss\n", "no values yet"),
        ("step,loss\n1,0.5\n2,#DIV/0!\n3,0.4\n", "'#DIV/0!' for 'loss' in line 3"),
        ("step,loss\n1,0.5 nats\n2,0.4 nats\n", "'0.5 nats' for 'loss' in line 2"),
        ("title\nstep,loss\n1,0.5\n2,0,4\n3,0.4\n", "3 cells in line 4"),
        ("step,x\n1,1\nstep,x\n2,1\nx,step\n1,3\nx,step\n1,4\n?,5\n", "'[?]' for 'x' in line 9"),
        ("step\ttokens\n1\t1,234\n", "'1,234' in line 2, where the comma may mark"),
        ("epoch,loss\n0.5,2.3\n", "'0.5' for 'epoch' in line 2"),
        ('{"step": 1, "loss": 1}\n{"step": 2,\n{"step": 3, "loss": 1}\n', "JSON at line 2"),
        ('{"step": 1, "loss": 1}\n{"step": "two", "loss": 1}\n', "'two' for 'step' in line 2"),
        (json.dumps({"log_history": rows(1, 2)}, indent=2)[:-9], "JSON at line 12.*cut off"),
        ("# run 3\n" + json.dumps(rows(1, 2), indent=2)[:-9], "JSON at line 11.*cut off"),
        ('step 2: loss 0.5\n{\n"log_history": []}', "'step 2: loss 0.5' outside its JSON"),
        ('step,x,note\n1,1,a\n2,1,"b\n3,1,c\n', "quote that never closes, in line 3"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_an_unusable_file_gets_one_line(read, content, message):
    with pytest.raises(harness.UsageError, match=rf"\A\S+log .*{message}.*\Z"):
        read(content)


def test_other_errors(tmp_path, read, monkeypatch):
    def refused(message, *arguments):
        with pytest.raises(harness.UsageError, match=message):
            read(*arguments)

    refused("does not exist", tmp_path / "missing")
    refused("holds no event file", tmp_path)
    refused("no regular expression", "T1", "(")
    refused("needs a group named step", "T1", r"T(\d+)")
    refused("no line in which --pattern", "T1\n", r"X(?P<step>\d+)")
    refused("'x' for the group 'loss' in line 1", "T1 x\n", r"T(?P<step>\d+) (?P<loss>.)")
    data = bytearray(save(tmp_path / "events", rows(1, 2), "events").read_bytes())
    data[-6] ^= 1
    refused("record 4 is damaged", bytes(data))
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    refused("is more than 1 MiB", b"\n" * (2**20 + 1))
    refused("unpacks to more than 1 MiB", gzip.compress(b"\n" * (2**20 + 1)))


PIECES = [
    *("step", "epoch", "loss", "lr", "rank", "tag", "value", "nan", "1e999", "-", "0", "1", "2.5"),
    *(",", ";", "\t", " ", "|", ":", "=", "/", '"', "[", "]", "{", "}", "#", "\n", "\r", "9" * 20),
    *('{"step": ', "step,loss\n", " | ", " 3/9 [00:01<00:02, 1it/s, loss=", "\x1b[", "\ud800", "é"),
]
FUZZ = settings(
    max_examples=150, deadline=None, suppress_health_check=list(HealthCheck), database=None
)


def result_or_clear_error(*paths):
    try:
        verdict = compare_logs(*paths)
    except (harness.UsageError, harness.NoVerdict) as error:
        problem = str(error)
    else:
        json.dumps(verdict.to_json(), allow_nan=False)
        assert verdict.steps_compared > 0
        assert verdict.picture().curves
        problem = ""
    assert "\n" not in problem


texts = st.lists(st.sampled_from(PIECES), max_size=25).map(
    lambda pieces: "".join(pieces).encode(errors="surrogatepass")
)


@FUZZ
@given(st.binary() | texts)
def test_any_bytes_give_a_result_or_a_clear_error(tmp_path, data):
    path = save(tmp_path / "log", data)
    result_or_clear_error(path, path)


@FUZZ
@given(st.sampled_from(FORMATS), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=3) | texts)
def test_so_does_any_damage_to_a_log(tmp_path, format, where, removed, inserted):
    sound = save(tmp_path / "sound", rows(1, 6) + rows(4, 8), format)
    data = sound.read_bytes()
    at = int(where * len(data))
    damaged = save(tmp_path / "damaged", data[:at] + inserted + data[at + removed :])
    result_or_clear_error(sound, damaged)
    result_or_clear_error(damaged, None)


def test_a_table_of_many_blocks_keeps_its_order_and_its_lines(tmp_path):
    body = "".join(f"{step},{step / 8 if step % 3 else ''}\n" for step in range(200_000))
    series = read_log(save(tmp_path / "log", f"step,x\n{body}"), "").series["x"]
    assert series.steps.tolist() == [step for step in range(200_000) if step % 3]
    assert (series.values == series.steps / 8).all()
    with pytest.raises(harness.UsageError, match="'oops' for 'x' in line 200002"):
        read_log(save(tmp_path / "log", f"step,x\n{body}200000,oops\n"), "")


def test_json_on_one_line_that_is_cut_off_is_called_so(read):
    with pytest.raises(harness.UsageError, match="Is it cut off"):
        read('{"log_history": [{"step": 1, "loss": 2.5}, {"step": 2, "lo')


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize(
    "text",
    ['{"step": 1, "loss": 2.3,}', '{"loss": {"1": 2.3}, "val": {"loss": 2', '[{"step": 1},]'],
)
def test_json_of_one_line_gets_its_syntax_error(read, text, end):
    with pytest.raises(harness.UsageError, match=r"not valid JSON at line 1 \(\w"):
        read(text + end)


@pytest.mark.parametrize("format", ["console", "jsonl"])
def test_lines_keep_their_numbers_from_block_to_block(tmp_path, monkeypatch, format):
    monkeypatch.setattr("harness.logs.formats.text._BLOCK", 100)
    loss_of = read_log(save(tmp_path / "log", rows(), format), "log").series["loss"]
    assert loss_of.lines.tolist() == loss_of.steps.tolist() == [*range(1, 61)]
