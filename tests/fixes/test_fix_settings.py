"""Finding settings in files and on command lines, and changing them."""

import codecs
import json
import shlex
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from willfit.analysis.verdict import card_spec
from willfit.cards.choose import choose_cards
from willfit.errors import UsageError
from willfit.fixes.plans import apply_edits
from willfit.fixes.settings.changes import changed_command, edited_files
from willfit.fixes.settings.configs import config_entries
from willfit.fixes.settings.constants import constant_entries
from willfit.fixes.settings.discovery import find_settings
from willfit.fixes.settings.literals import spell_like
from willfit.fixes.settings.roles import Role, role_by_name
from willfit.fixes.settings.text_files import TextFile
from willfit.formats.journal.setting_sources import SettingSources
from willfit.launch import Options, dry_run
from willfit.protocol.records.setting_sources import (
    DefaultKey,
    DefaultKeyword,
    Flag,
    ModuleLoaded,
    Parser,
)
from willfit.sandbox import Protection

CONFIGS = {
    "c.yaml": "# größe\nbase: &base\n  batch_size: &n 64  # big\ntrain:\n  <<: *base\n  other: *n\n"
    "lr:\t1e-4\namp: no\nname: 'my run'\nside: [512, 512]\n",
    "c.json": '{\n\t"base": {"batch_size": 64}, // größe\n\t"lr": 1e-4, "amp": false,\n'
    '\t"name": "my run", "side": [512, 512]\n}',
    "c.toml": 'lr = 1e-4  # größe\namp = false\nname = "my run"\nside = [512, 512]\n'
    'text = """\nlr = 3\n"""\n[base]\n\tbatch_size\t=\t64\n',
    "c.ini": "; größe\nlr: 1e-4\namp = off\nname = my run\nside = (512, 512)\n"
    "[base]\nbatch_size=64 ; big\n",
    "c.py": "größe = None; lr = 1e-4\namp, name = False, 'my run'\nside = (512, 512)\n"
    "def f():\n\tdim = 1\n\treturn load('é', batch_size=64)\n",
}
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf-bom": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


def settings_in(path):
    found = find_settings(["job"], [SettingSources(configs=[str(path)])], uses_torch=False)
    return {setting.name.rpartition(".")[2]: setting for setting in found}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_however_saved_gives_its_values_and_keeps_its_layout(name, saved_as, tmp_path):
    path, save = tmp_path / name, SAVED_AS[saved_as]
    path.write_bytes(save(CONFIGS[name]))
    path.chmod(0o640)
    found = settings_in(path)
    values = {name: setting.value for name, setting in found.items()}
    assert values == {"batch_size": 64, "lr": 1e-4, "amp": False, "name": "my run", "side": 512}
    apply_edits({found["batch_size"]: 8, found["side"]: 96, found["amp"]: True})
    expected = CONFIGS[name].replace("64", "8").replace("512", "96")
    for old, new in (
        (" no\n", " yes\n"),
        ("alse", "\0"),
        ("f\0", "true"),
        ("F\0", "True"),
        ("off", "on"),
    ):
        expected = expected.replace(old, new)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (save(expected), 0o640)


@pytest.mark.parametrize("saved_as", ["plain", "crlf-bom"])
def test_the_diff_is_one_that_patch_takes(saved_as, write):
    path = write("", "my c.json")
    path.write_bytes(SAVED_AS[saved_as](CONFIGS["c.json"]))
    found = settings_in(path)
    ((file, text),) = edited_files({found["batch_size"]: 8, found["side"]: 96}).items()
    subprocess.run(["git", "apply", "-p0"], input=file.diff(text).encode(), check=True)
    assert path.read_bytes() == file.encode(text)


def test_a_pasted_no_break_space_is_a_space(write):
    assert settings_in(write("size =\xa064", "c.ini"))["size"].value == 64


def test_a_file_that_has_changed_meanwhile_is_left_alone(write):
    path = write("batch_size: 64\n", "c.yaml")
    batch = settings_in(path)["batch_size"]
    path.write_text("# mine\nbatch_size: 64\n")
    with pytest.raises(UsageError, match=r"c\.yaml has changed"):
        apply_edits({batch: 8})
    assert path.read_text() == "# mine\nbatch_size: 64\n"


def test_a_shell_scripts_flags_and_variables(write):
    script = (
        'N=${N:-4}  # B=2\npython t.py --batch-size 32 \\\n  --tag="a b" --amp --lr $LR x.y=3\n'
    )
    values = {name: each.value for name, each in settings_in(write(script, "t.sh")).items()}
    assert values == {"N": 4, "batch-size": 32, "tag": "a b", "y": 3}


PIECES = st.sampled_from([*"\n\r\t :=#;[]{},'\"&*!|-\\/é\x85", "a", "1", "b: 2", "<<", '"""', "f("])


@given(st.lists(PIECES, max_size=30).map("".join), st.sampled_from(["yaml", "json", "toml", "sh"]))
def test_any_text_gives_entries_that_lie_within_it(text, suffix):
    file = TextFile(f"c.{suffix}", text)
    for entry in (*config_entries(file), *constant_entries(file)):
        assert 0 <= entry.start < entry.end <= len(text)


@given(
    st.text(st.characters(min_codepoint=32, max_codepoint=126)),
    st.sampled_from(["a", "'a'", '"a"']),
)
def test_any_word_is_quoted_so_that_it_reads_back(word, old):
    spelled = spell_like(old, f"x{word}")
    assert yaml.safe_load(f"key: {spelled}")["key"] == f"x{word}"


PROGRAMS = {
    "argparse": (
        "train --batch-size=64 --no-amp",
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--side", type=int, default=512)
        inner = parser.add_subparsers().add_parser("train")
        inner.add_argument("-b", "--batch-size", type=int)
        inner.add_argument("--no-amp", dest="amp", action="store_false")
        inner.add_argument("--name", default="a")
        show(**vars(parser.parse_args()))""",
    ),
    "configargparse": (
        "-c c.txt",
        """
        import configargparse
        parser = configargparse.ArgParser()
        parser.add("-c", is_config_file=True)
        parser.add("--batch_size", type=int)
        parser.add("--side", type=int, default=512)
        parser.add("--amp", action="store_true")
        parser.add("--name", default="a")
        show(**vars(parser.parse_args()))""",
    ),
    "click": (
        "train -b 64",
        """
        import click
        group = click.Group()
        @group.command()
        @click.option("-b", "--batch-size", default=1)
        @click.option("--side", default=512)
        @click.option("--amp/--no-amp", default=False)
        @click.option("--name", default="a")
        def train(**values):
            show(**values)
        group()""",
    ),
    "typer": (
        "--batch-size 64 --no-amp",
        """
        import typer
        def main(batch_size: int = 1, side: int = 512, amp: bool = False, name: str = "a"):
            show(**locals())
        typer.run(main)""",
    ),
    "fire": (
        "--batch-size 64",
        """
        import fire
        def main(batch_size=1, side=512, amp=False, name="a"):
            show(**locals())
        fire.Fire(main)""",
    ),
    "absl": (
        "--batch_size 64 --noamp",
        """
        from absl import app, flags
        flags.DEFINE_integer("batch_size", 1, "")
        flags.DEFINE_integer("side", 512, "")
        flags.DEFINE_bool("amp", True, "")
        flags.DEFINE_string("name", "a", "")
        app.run(lambda _: show(**flags.FLAGS.flag_values_dict()))""",
    ),
    "hydra": (
        "data.batch_size=64",
        """
        import hydra
        @hydra.main(config_path=".", config_name="c", version_base=None)
        def main(config):
            show(**config.data, **config)
        main()""",
    ),
}
SHOW = """
        import json
        def show(batch_size, side, amp, name, **rest):
            print(json.dumps([batch_size, side, amp, name]))"""


@pytest.mark.parametrize("library", PROGRAMS)
def test_each_parsers_flags_are_found_and_changed(library, write):
    words, source = PROGRAMS[library]
    write("batch_size = 64\n", "c.txt")
    write("data: {batch_size: 1, side: 512}\namp: false\nname: a\n", "c.yaml")
    write(SHOW + source)
    command, seen = [sys.executable, "job.py", *words.split()], []
    card = card_spec(choose_cards("T4", None)[0])
    dry_run(
        command, card, Options(0, False, None, 60, Protection(), on_setting_sources=seen.extend)
    )
    found = {}
    for setting in find_settings(command, seen, uses_torch=False):
        found.setdefault(setting.name.rpartition(".")[2], setting)
    settings = [found[name] for name in ("batch_size", "side", "amp", "name")]
    assert [setting.value for setting in settings] == [64, 512, False, "a"]
    values = [8, 96, True, 'it\'s a "run" $HOME']
    pasted = shlex.join(changed_command(command, dict(zip(settings, values, strict=True))))
    assert json.loads(subprocess.check_output(pasted, shell=True)) == values


@pytest.mark.parametrize(
    ("words", "changed"),
    [
        ("python t.py --batch_size=64 --name=a", "python t.py --batch_size=8 --name=a"),
        ("python t.py --amp --batch_size 64", "python t.py --amp --batch_size 8"),
        ("tool run --set data.batch_size=64", "tool run --set data.batch_size=8"),
        ("python t.py c.yaml SOLVER.IMS_PER_BATCH 64", "python t.py c.yaml SOLVER.IMS_PER_BATCH 8"),
        ("env BS=64 torchrun --rdzv-id 3 t.py", "env BS=8 torchrun --rdzv-id 3 t.py"),
    ],
)
def test_words_that_no_parser_describes(words, changed):
    (setting,) = find_settings(words.split(), [], uses_torch=False)
    assert changed_command(words.split(), {setting: 8}) == changed.split()


@pytest.mark.parametrize(
    "text",
    [
        "# mine\nname: a\n",
        "name: a\r\ntrain:\r\n    lr: 1\r\n",
        '{"name": "a", "train": {}}',
        '{\n\t"name": "a"\n}',
    ],
)
def test_keys_that_a_config_lacks_are_added(text, tmp_path):
    path = tmp_path / "c.yaml"
    path.write_bytes(text.encode())
    keys = [DefaultKey(str(path), ["train", name], 4) for name in ("batch_size", "accumulate")]
    sources = SettingSources(configs=[str(path)], default_keys=keys)
    absent = [each for each in find_settings(["job"], [sources], False) if each.is_absent]
    (new,) = edited_files(dict(zip(absent, [2, 8], strict=True))).values()
    load = json.loads if text.startswith("{") else yaml.safe_load
    train = load(text).get("train", {}) | {"batch_size": 2, "accumulate": 8}
    assert load(new) == {"name": "a", "train": train}


@pytest.mark.parametrize(
    ("call", "changed"),
    [
        ("Loop()", "Loop(batch_size=2)"),
        ("Loop(('é'),)", "Loop(('é'),batch_size=2)"),
        ("Loop(\n  lr=1,\n)", "Loop(\n  batch_size=2,\n  lr=1,\n)"),
        ("model.fit(x, y)", "model.fit(x, y, batch_size=2)"),
        ("Loop('a', size); Loop(**all); Loop(batch_size=size); model.fit(data)", None),
    ],
)
def test_keywords_that_a_call_lacks_are_added(call, changed, write):
    path = str(write(call))
    sources = SettingSources(
        modules=[ModuleLoaded("job", path), ModuleLoaded("keras", "/site-packages/keras/a.py")],
        default_keywords=[DefaultKeyword(path, "Loop", 1, "batch_size", 8)],
    )
    absent = [each for each in find_settings(["job"], [sources], False) if each.is_absent]
    assert list(edited_files(dict.fromkeys(absent, 2)).values()) == [changed] * bool(changed)


@pytest.mark.parametrize(("ending", "is_reached"), [('\\\n  "$@"', True), ("--lr $2", False)])
def test_flags_reach_a_program_through_a_script_that_hands_its_words_on(ending, is_reached, write):
    write(f"shift\ntorchrun t.py --amp {ending}\n", "go.sh")
    flag = Flag("accumulate", 1, ["--accumulate"], "spaced", 1, [])
    parser = Parser("argparse", [flag], ["t.py", "--amp", "--lr", "x"], 3, True)
    command = ["./go.sh", "4", "--lr", "x"]
    found = find_settings(command, [SettingSources(parsers=[parser])], uses_torch=False)
    added = changed_command(command, {each: 2 for each in found if each.name == "accumulate"})
    assert added == command + ["--accumulate", "2"] * is_reached


def test_a_product_is_one_number(write):
    (setting,) = settings_in(write("steps = 5 * 8  # x\nsize = 2 * n\nother = 2*n\n")).values()
    (text,) = edited_files({setting: 160}).values()
    assert (setting.value, text.splitlines()[0]) == (40, "steps = 160  # x")


def test_what_describes_saved_weights_is_no_setting(write):
    path = write('{"n_layer": 12}', "gpt/config.json")
    assert list(settings_in(path)) == ["n_layer"]
    write("", "gpt/model.safetensors")
    assert not settings_in(path)


def test_what_names_are_taken_for():
    names = {
        Role.BATCH: "batch_size per_device_train_batch_size bs batch.size",
        Role.ACCUMULATION: "gradient_accumulate_every accumulate_grad_batches grad_acc_step",
        Role.ECONOMY: "gradient_checkpointing use_checkpoint",
        Role.PRECISION: "fp16 bf16 use_amp mixed_precision torch_dtype",
        Role.OPTIMIZER: "optim optimizer.type",
        Role.INPUT_SIZE: "image_width max_seq_length imgsz block_size",
        Role.MODEL: "n_layer network_capacity lora_rank",
        Role.TASK: "max_steps num_classes learning_rate batch_size_warmup log_every_batch",
        Role.PLACE: "local_rank master_port checkpoint_dir hub_token",
        Role.OTHER: "push_to_hub new checkpoint",
    }
    for role, keys in names.items():
        assert {key: role_by_name(key) for key in keys.split()} == dict.fromkeys(keys.split(), role)
