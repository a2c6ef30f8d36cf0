"""No file that willfit writes holds a secret. Every secret here is made up, and says S3CR."""

import gzip
import io
import json
import re
import subprocess
import sys
from dataclasses import asdict, dataclass, fields, make_dataclass, replace
from pathlib import Path
from pkgutil import resolve_name

import pytest
from captures import capture_of, result_of, training
from conftest import ROOT, GiB, cli
from hypothesis import given, settings
from hypothesis import strategies as some

import willfit
from willfit.analysis import analyse
from willfit.fixes.remedies.saved import matching_plan
from willfit.fixes.result import Plan, Point, SettingEffect
from willfit.formats.capture import Uncovered
from willfit.formats.capture.file import dump_capture, load_capture
from willfit.formats.plan import SavedPlan, dump_plan, load_plan
from willfit.formats.secrets import masked
from willfit.formats.secrets.walking import KEPT
from willfit.protocol.remedies import Remedies
from willfit.reports.json_report import fixes_json, json_report

MARK = "S3CR"
LONG = "S3CRaB1cD2eF3gH4iJ5kL6mN7oP8qR9sT0uV"
OLD_CAPTURE = ROOT / "tests/data/format-1.json"


def contents(name):
    data = Path(name).read_bytes()
    return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("latin-1")


@dataclass
class Record:
    command: list
    other: object = None


def command_of(*words):
    return masked(Record(list(words))).command


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("train.py --password S3CR --lr 3", "train.py --password *** --lr 3"),
        ("--hf-token=S3CR; ls", "--hf-token=***; ls"),
        ("--openai_key 'S3CR x' y", "--openai_key '***' y"),
        ("--password S3CR(x", "--password ***"),
        ("export AWS_SECRET_ACCESS_KEY=S3CR/a+b", "export AWS_SECRET_ACCESS_KEY=***"),
        ("PGPASSWORD=S3CR psql", "PGPASSWORD=*** psql"),
        ("['a', '--token', 'S3CRet'] failed", "['a', '--token', '***'] failed"),
        ('login(token="S3CRet")', 'login(token="***")'),
        (f"wandb.login(key='{LONG}')", "wandb.login(key='***')"),
        (f"wandb login {LONG}", "wandb login ***"),
        ('os.environ["DB_PASS"] = "S3CRet"', 'os.environ["DB_PASS"] = "***"'),
        ('os.getenv("API_KEY", "S3CR")', 'os.getenv("API_KEY", "***")'),
        ('add_argument("--token", default="S3CRet")', 'add_argument("--token", default="***")'),
        ('password: str = "S3CR\\"S3CR"', 'password: str = "***"'),
        ('SECRET = """S3CR"""', 'SECRET = """***"""'),
        ('password = "S3CR, and the line was cut', 'password = "***'),
        ('{"clientSecret": "S3CR", "a": 1}', '{"clientSecret": "***", "a": 1}'),
        ('"{\\"apiKey\\": \\"S3CR\\"}"', '"{\\"apiKey\\": \\"***\\"}"'),
        ("db:\n  password: a S3CR; b\n  port: 1", "db:\n  password: ***\n  port: 1"),
        ("-password = S3CR x\r\n+batch = 2", "-password = ***\r\n+batch = 2"),
        ("Server=a;Pwd=S3CRet;User=b", "Server=a;Pwd=***;User=b"),
        ("refused with password S3CRet", "refused with password ***"),
        ("\x1b[1mtoken=S3CRet", "\x1b[1mtoken=***"),
        ("get(url, auth=('me', 'S3CR'))", "get(url, auth=('me', '***'))"),
        ("curl -u me:S3CR x", "curl -u me:*** x"),
        ("sshpass -p S3CR ssh", "sshpass -p *** ssh"),
        ("-H 'Authorization: Basic S3CR==' x", "-H 'Authorization: Basic ***' x"),
        ("{'X-Api-Key': 'S3CR'}", "{'X-Api-Key': '***'}"),
        ("Cookie: a=S3CR; b=S3CR", "Cookie: ***"),
        ("sent Bearer S3CR.et12", "sent Bearer ***"),
        ("redis://:S3CR@host/0", "redis://***@host/0"),
        ("postgresql://me:S3@CR/S3CR@host/db", "postgresql://***@host/db"),
        ("https://host/a.pt?X-Amz-Signature=S3CR&b=1 x", "https://host/a.pt?*** x"),
        (f"https://host/ping/{LONG}/start", "https://host/ping/***/start"),
        ("with url: /log?api_key=S3CR&a=1", "with url: /log?api_key=***&a=1"),
        ("url + '/services/T01/B01/S3CR'", "url + '/services/T01/B01/***'"),
        ("url + '/bot123456789:S3CR/send'", "url + '/bot123456789:***/send'"),
        *((f"f('{start}{LONG}')", "f('***')") for start in ("hf_", "ghp_", "sk-", "xoxb-", "eyJ")),
        ("id AKIA" + MARK * 4, "id ***"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nS3CR\nS3CR\n-----END RSA",
            "-----BEGIN RSA PRIVATE KEY-----\n***-----END RSA",
        ),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_shape(text, shown):
    assert masked(text) == shown
    assert masked(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "--max-tokens 512 --tokenizer gpt2 --max_new_tokens=2048 --token-file a.txt",
        "--pad_token <pad> --eos-token endoftext --label-key target --use-auth-token --fp16",
        "--target-modules query key value --no-auth data.json --tokens-per-batch 4096",
        "tokenizer.pad_token = tokenizer.eos_token",
        'add_special_tokens({"pad_token": "[PAD]", "eos_token": "<|endoftext|>"})',
        'target_modules=["query", "key", "value"]',
        "key = self.key(x); token = tokens[i]; next_token = logits.argmax()",
        "key, subkey = jax.random.split(key)",
        "attend(query=query, key=key_states, value=value)",
        "sorted(rows, key='validation_loss')",
        "login(token=args.token, password=password, api_key=API_KEY)",
        "password = os.environ['DB']",
        "API_KEY=os.getenv('A')",
        'print("password:", shown)',
        "Missing key model.layers.10.self_attn.q_proj.weight",
        "KeyError: 'input_ids'",
        "password authentication failed",
        'f"no password {args.password}"',
        "--dataset-key cifar10 --split_key validation",
        "python a.py --token $HF_TOKEN",
        "--revision 4b09d31f0c8a7e6d5b4a39281706f5e4d3c2b1a0",
        "https://huggingface.co/a/b/resolve/4b09d31f0c8a7e6d5b4a39281706f5e4d3c2b1a0/config.json",
        "https://download.pytorch.org/models/resnet50-0676ba61.pth",
        "pip install git+https://github.com/a/b@main",
        "/data/task-specific-fine-tuning-run/auth.py:12 in forward_pass",
        "token = 50256",
        "--use_auth_token train.py -p 8080 -p resnet50",
    ],
)
def test_ordinary_words_stay_readable(text):
    assert masked(text) == text
    if text.startswith("-"):
        assert command_of(*text.split()) == text.split()


def test_a_command_shows_only_the_variables_that_are_known_to_be_harmless():
    harmless = ["env", "PYTORCH_ALLOC_CONF=expandable_segments:True", "MODEL=gpt2", "BS=1024"]
    assert command_of(*harmless) == harmless
    assert command_of("env", "X=S3CR b", "CUDA_API_KEY=S3CR", "db.password=a S3CR", "lr=3") == [
        *("env", "X=***", "CUDA_API_KEY=***", "db.password=***", "lr=3")
    ]
    assert command_of("a", "-p", LONG) == ["a", "-p", "***"]
    script = "SEED=1 DB='S3CR b' python a.py --epochs 2"
    assert command_of("bash", "-c", script)[2] == "SEED=1 DB='***' python a.py --epochs 2"


def test_a_known_value_is_masked_wherever_it_recurs(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", LONG)
    monkeypatch.setenv("DATABASE_URL", "postgresql://me:S3CRdb@host/a")
    monkeypatch.setenv("USE_AUTH", "true")
    texts = {
        f"x{LONG}y": "x***y",
        f"cut at {LONG[:9]}": f"cut at ***{LONG[8]}",
        f"{LONG[:18]}\n{LONG[18:]}": "***\n***",
        "me/S3CRdb": "me/***",
        "as it is: a S3/CR, in a URL: a%20S3%2FCR": "as it is: ***, in a URL: ***",
        "swordfish": "***",
        "true to train on cifar10": "true to train on cifar10",
    }
    command = ["a", "--password", "a S3/CR", "--secret", "swordfish", "--a-key", "cifar10"]
    assert masked(Record(command, list(texts))).other == list(texts.values())


def test_a_new_field_cannot_slip_past_whatever_its_name_or_type():
    names = sorted({"command", "value", "accepted", "verdict"}.union(*KEPT.values()))
    new = make_dataclass("Site", names)
    for value in "S3CRet", ["S3CRet"], {"S3CRet": (1, "S3CRet")}, {"S3CRet"}, Record(["S3CRet"]):
        record = Record(["--password", "S3CRet"], new(*[value] * len(names)))
        assert MARK not in repr(masked(record))
    for value in b"S3CRet", Path("S3CRet"):
        with pytest.raises(TypeError, match="Cannot look for secrets"):
            masked(Record([], value))


def test_each_field_that_is_kept_exists():
    for record, kept in KEPT.items():
        assert kept <= {each.name for each in fields(resolve_name(record))}


@settings(max_examples=40)
@given(some.text(min_size=4), some.text())
def test_any_password_is_masked_and_nothing_else_changes(rest, other):
    secret = MARK + rest
    document = Record(["a", "--password", secret], f"{other} {secret} {other}")
    shown = masked(document)
    assert shown.command[2] == "***"
    assert secret not in shown.other
    assert document.command[2] == secret


@pytest.mark.parametrize("piece", ["a", "key=", "token ", "://", "://a:@", "'", "-u ", "A=", "\\"])
def test_a_very_long_line_is_masked_to_its_end(piece):
    """Time that grew with the square of the length would be hours."""
    line = f"password='{piece * 50}' {piece * (200_000 // len(piece))}\n hf_{LONG}"
    assert MARK not in command_of("bash", "-c", line)[2]


def test_a_real_job_leaves_no_secret_in_any_file(write, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "S3CRenvironment")
    write(f"""
        import os, sys, torch
        def load(token): return torch.empty(1 << 30, device="cuda")
        model = load(token="hf_{LONG}")
        print(sys.argv)
        raise ConnectionError(" ".join(sys.argv[2::2] + [os.environ["MY_API_KEY"], os.environ["A_KEY"]]))
    """)  # noqa: E501
    command = ["env", "A_KEY=S3CRprefix", sys.executable, "job.py", "--password", "S3CRflag"]
    command += [
        "--db",
        "mysql://me:S3CRurl@127.0.0.1/x",
        "--webhook",
        "http://127.0.0.1/a/S3CRhook",
    ]
    files = ["--json", "a.json", "--html", "a.html", "-o", "a.willfit"]
    checked = cli("check", "--memory", "2GiB", *files, "--", *command)
    assert checked.returncode == 1
    assert " ".join(command) in checked.stdout  # ready to paste
    for name in files[1::2]:
        assert MARK not in contents(name)
        assert "ConnectionError: *** mysql://***@127.0.0.1/x" in contents(name)
    again = cli("report", "a.willfit", "--json", "-")
    assert again.returncode == 1
    assert json.loads(again.stdout)["peak"] == json.loads(contents("a.json"))["peak"]
    assert "Put yours in place of each ***" in again.stderr


def test_what_a_job_sends_leaves_no_secret_in_any_file(write, server):
    paths = ["/services/T01/B01/S3CRslack", "/bot123456789:S3CRchat/send", "/log?api_key=S3CRquery"]
    write(f"""
        from urllib.request import Request, urlopen
        headers = {{"Authorization": "Bearer S3CRbearer1"}}
        for path in {paths}:
            urlopen(Request("{server.url}" + path, b"a", headers))
        raise ConnectionError({paths}, headers)
    """)
    files = ["--json", "a.json", "--html", "a.html", "-o", "a.willfit"]
    assert cli("check", "--gpu", "T4", *files, sys.executable, "job.py").returncode == 3
    for name in files[1::2]:
        assert MARK not in contents(name)
        assert "/services/T01/B01/***" in contents(name)


@pytest.mark.slow
def test_a_plan_that_fix_saves_holds_no_secret_and_fits(write):
    write("""
        import torch
        model = torch.nn.Sequential(*[
            torch.nn.Sequential(torch.nn.Linear(256, 2048), torch.nn.GELU(), torch.nn.Linear(2048, 256))
            for _ in range(8)
        ]).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            model(torch.zeros(16384, 256, device="cuda")).sum().backward()
            optimizer.step()
    """)  # noqa: E501
    command = [sys.executable, "job.py", "--password", "S3CRflag", "--max-tokens", "512"]
    files = ["--json", "a.json", "--html", "a.html", "-o", "plan.json"]
    fixed = cli("fix", "--memory", "2GiB", "--keep", "*", "--jobs", 1, *files, "--", *command)
    assert fixed.returncode == 0, fixed.stdout + fixed.stderr
    for name in files[1::2]:
        assert MARK not in contents(name)
    assert load_plan("plan.json").command[2:] == ["--password", "***", "--max-tokens", "512"]
    result = willfit.check(command, memory="2GiB", plan="plan.json")
    assert (result.verdict, bool(result.remedies)) == ("fits", True)


def test_what_is_made_of_an_unmasked_capture_is_masked(write):
    old = json.loads(OLD_CAPTURE.read_text())
    old["command"] += ["--password", "S3CRflag"]
    stage = old["runs"][0]["stages"][0]
    stage["error"] = "ValueError: S3CRflag"
    for frame in stage["frames"]:
        frame.update(code="connect('S3CRflag')", file=f"/S3CRflag/{frame['file']}")
    write(json.dumps(old), "old.willfit")
    files = ["--json", "a.json", "--html", "a.html", "--snapshot", "a.pickle"]
    assert cli("report", "old.willfit", *files).returncode == 0
    assert cli("report", OLD_CAPTURE, "old.willfit", "--json", "b", "--html", "c").returncode == 0
    for name in *files[1::2], "b", "c":
        assert MARK not in contents(name)
        assert "***" in contents(name)
    assert willfit.report("old.willfit").command == old["command"]


def as_in_a_notebook(shown):
    bundle = shown._repr_mimebundle_()
    return bundle["text/plain"], bundle["text/html"]


def test_a_notebook_shows_no_secret():
    secret = MARK * 40  # which is wider than a line
    command = ["python", "a.py", "--token", secret]
    result = result_of(training(batch=8, code=f"f('{secret}')"), command=command)
    for shown in result, willfit.compare(result_of(training()), result):
        for text in as_in_a_notebook(shown):
            assert MARK not in text
            assert "***" in text


def test_an_explanation_holds_no_secret(write):
    log = """
        Traceback (most recent call last):
          File "train.py", line 3, in <module>
            model = load(token="S3CRsource").cuda()
        torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB
    """
    write(log, "a.log")
    assert json.loads(cli("explain", "a.log", "--json", "-").stdout)["code"] == (
        'model = load(token="***").cuda()'
    )
    assert MARK not in str(willfit.explain("a.log")._repr_mimebundle_())


def test_the_settings_and_plans_of_fix_hold_no_secret():
    command = ["env", "PYTORCH_ALLOC_CONF=expandable_segments:True", "a", "--token", "S3CRflag"]
    diff = "--- c.yaml\n+++ c.yaml\n-batch: 8\n+batch: 4\n api_key: S3CRconfig\n"
    effects = [
        SettingEffect(name, value, "c.yaml:1", True, "", [Point(value, GiB)])
        for name, value in [("db.password", "S3CRsetting"), ("secret", 73737373), ("batch", 8)]
    ]
    plan = Plan("changes-training", command, ["batch 4"], False, GiB, True, "T4", diff)
    fixes = willfit.Fixes(result_of(training(batch=8), command=command[2:]), effects, plans=[plan])
    for text in fixes_json(fixes), fixes.to_html():
        assert MARK not in text
        assert "73737373" not in text
        assert "+batch: 4" in text
        assert command[1] in text
    shown = json.loads(fixes_json(fixes))["settings"]
    assert [each["points"][0]["value"] for each in shown] == ["***", "***", 8]


def words_in(value):
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return {word for item in items for word in words_in(item)}
    return set(re.findall(r"[\w-]+", value)) if isinstance(value, str) else set()


def test_a_masked_capture_gives_the_same_answer_whatever_the_password():
    made_up = capture_of(training(layers=2))
    made_up.runs[0].stages[0].covering.uncovered = [
        Uncovered("unseen-data", "/a/train.py:3", "f()", "No.")
    ]
    made_up.runs[0].accepted = ["unseen-data:train.py:3"]

    def answer(capture):
        result = analyse(capture)
        return result.verdict, result.need_range_bytes, result.floor_bytes, result.peak.parts

    for capture in made_up, load_capture(io.BytesIO(OLD_CAPTURE.read_bytes()), "old"):
        expected = answer(capture)
        assert expected[0] == "fits"
        for word in sorted(words_in(asdict(capture))):
            capture.command = ["python", "--password", word]
            assert answer(load_capture(io.BytesIO(dump_capture(capture)), "a")) == expected, word
            assert json.loads(json_report(analyse(capture)))["verdict"] == "fits"


def test_a_page_is_drawn_whatever_the_password():
    before, after = result_of(training(layers=2)), result_of(training(layers=2, batch=64))
    words = words_in(asdict(willfit.compare(before, after)))
    after = replace(after, command=[f"--password={word}" for word in words])
    assert "Does not fit" in after.to_html()
    for text in as_in_a_notebook(willfit.compare(before, after)):
        assert "Does not fit" in text


def test_a_masked_plan_serves_its_own_command_and_no_other(write, machine, monkeypatch):
    def command(secret, rest=""):
        script = f"echo {secret}plain{rest}"
        return ["env", f"A_TOKEN={secret}", "sh", "-c", script, "--password", "blocks"]

    remedies = Remedies(recompute=("Model.blocks.0",))
    plan = SavedPlan(command("S3CRfirst"), {}, {}, "T4", (7, 5), GiB, True, remedies)
    Path("plan.json").write_bytes(dump_plan(plan))
    assert MARK not in contents("plan.json")
    assert load_plan("plan.json").remedies == remedies
    for secret in "S3CRfirst", "S3CRrenewed":
        words = ["--plan", "plan.json", "--", *command(secret)]
        ran = subprocess.run([*machine(GiB), *words], capture_output=True, text=True)
        assert (ran.returncode, ran.stdout) == (0, f"{secret}plain\n")
    for other in command("S3CRfirst", " --batch 64"), command("S3CRfirst")[:-1]:
        with pytest.raises(willfit.UsageError, match="another command"):
            matching_plan("plan.json", other)

    monkeypatch.setenv("A_TOKEN", LONG)
    Path("plan.json").write_bytes(dump_plan(replace(plan, command=["a", f"[{LONG}]"])))
    assert MARK not in contents("plan.json")
    monkeypatch.delenv("A_TOKEN")  # as on another machine
    assert matching_plan("plan.json", ["a", f"[{LONG}]"]).remedies == remedies
    for other in f"[{LONG} --batch 64]", "[4096]":
        with pytest.raises(willfit.UsageError, match="another command"):
            matching_plan("plan.json", ["a", other])
