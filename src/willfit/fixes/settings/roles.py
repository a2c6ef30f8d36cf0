"""What a setting's name says that it is for, and so which other values are worth a trial.

A name only orders the trials and words the plans. Whether a setting matters is measured.
"""

import re
from enum import Enum

from willfit.fixes.settings.setting import InCaches, InEnvironment, InImages, Setting, leaf_of
from willfit.protocol.records.setting_sources import Value

EXPANDABLE = "expandable_segments:True"
_MOST_CHOICES = 3


class Role(Enum):
    """Those that a plan may change come first, the least harmful first."""

    ALLOCATOR = "allocator"
    ECONOMY = "economy"  # trades time for memory
    EVALUATION_BATCH = "evaluation batch"
    CACHE = "cache"  # a stale one, without which the job does what its settings say
    BATCH = "batch"
    PRECISION = "precision"
    OPTIMIZER = "optimizer"
    AMOUNT = "amount"
    INPUT_SIZE = "input size"
    MODEL = "model"
    OTHER = "other"
    ACCUMULATION = "accumulation"
    TASK = "task"  # changing it makes another job, or a shorter one
    PLACE = "place"  # a device, a port or a file


_BATCH = (
    r"batch_?(size|sz|gpu)|(^|_)(bs|bsz|mbs|(mini|micro|sub)?batch)$"
    r"|(samples|ims|imgs|images|batch)_per_(gpu|device|batch|replica|core)"
)
_PIECE = re.compile(r"micro|sub_?batch|mbs|gpu|device")  # of a batch, which another setting gives
_USUAL_BATCH, _USUAL_TILE = 32, 512
# It says when or how fast something happens, whatever else its name mentions.
_ABOUT_ANOTHER = (
    r"plateau|patience|warm_?up|(^|_)(interval|every|freq|frequency|rate|decay|lr)(_|$)"
)
_SCALE = r"((img|image|input|resize)_)?scale|resize_(factor|ratio)"  # as a fraction
_EVALUATION = r"(^|[._])(eval|val(id|idation)?[._]|test|infer|predict|sampl(e|ing)[._])"
_BY_NAME = {
    Role.ACCUMULATION: r"accum(?!.*(dtype|fp32))|grad_acc"
    r"|^(acc_(steps?|iter)|update_freq|iter_size)$",
    Role.BATCH: _BATCH,
    Role.ECONOMY: r"checkpointing|(grad|gradient|activations?|use|with)_?(checkpoint|ckpt|cp)$"
    r"|checkpoint_activations|recompute|remat|offload|flash|sdpa|xformers|fused|foreach|slicing"
    r"|(mem|memory)_efficient|attn_implementation|alternate_corr",
    Role.PLACE: r"(^|_)(port|rank|gpus?|gpu_ids?|devices?|cuda|cpu|world_size|nproc|n?nodes|host"
    r"|nproc_per_node|num_processes|num_machines|url|token|key|password|secret|dir|path|file|folder"
    r"|root)$",
    Role.PRECISION: r"(^|_)(amp|b?fp?16|half|b?float16|autocast|dtype|precision|[48]_?bit)"
    r"($|_train)",
    Role.OPTIMIZER: r"(^|_)(optim|optimi[sz]er|opt|adam)(_name|_type)?$",
    Role.TASK: r"epoch|steps?$|iter|every|interval|freq|patience|workers|seed|vocab|classes|labels"
    r"|tags|(^|_)lr($|_)|learning_rate|decay|momentum|beta|eps|warm|log|save|limit|fold|verbos",
    Role.AMOUNT: r"chunk|tile|beam"
    r"|n(um)?_?(pairs|pts|points|rays|samples|frames|crops|patches|envs)",
    Role.INPUT_SIZE: r"(image|img|input|crop|frame|base|load|fine)_?(size|width|height|res|shape)"
    r"|resolution|imgsz|(^|_)(height|side|size_[hw])$|seq\w*_?len|max_\w*(len|tokens)|block_size"
    r"|(^|_)(length|bptt|(context|ctx)(?!_dim))|_len$|segment_size",
    Role.MODEL: r"layers?|depth|width|hidden|(^|_)dim|channels|filters|capacity|heads?(?!er)"
    r"|embed|embd|emb?_?size|(^|_)n?hid$|d_ff"
    r"|d_model|(^|_)(arch|backbone|model|lora_r|lora_rank|n[gd]f)$|fmap|blocks|units|freeze|frozen",
}
_LIGHTER: dict[Role, dict[str, list[Value]]] = {
    Role.PRECISION: {
        "float32": ["bfloat16", "float16"],
        "fp32": ["bf16", "fp16"],
        "no": ["bf16", "fp16"],
        "32": ["bf16-mixed", "16-mixed"],
        "32-true": ["bf16-mixed", "16-mixed"],
    },
    Role.OPTIMIZER: {
        "adam": ["rmsprop", "sgd"],
        "adamw": ["adafactor", "rmsprop", "sgd"],
        "rmsprop": ["sgd"],
    },
    Role.ECONOMY: {"eager": ["sdpa"]},
}
_PROMISING = re.compile(r"^(adafactor|sgd|rmsprop|lion|sdpa|b?f(p|loat)?16.*|16-mixed)$", re.I)
_SPELLINGS = {"rmsprop": "RMSprop", "sgd": "SGD", "adafactor": "Adafactor"}


def role_of(setting: Setting) -> Role:
    if isinstance(setting.home, InEnvironment):
        return Role.ALLOCATOR
    if isinstance(setting.home, InCaches):
        return Role.CACHE
    if isinstance(setting.home, InImages) or setting.is_side:
        return Role.INPUT_SIZE
    if type(setting.value) is float and re.fullmatch(_SCALE, leaf_of(setting.key)):
        return Role.INPUT_SIZE
    role = role_by_name(setting.key)
    return (
        Role.EVALUATION_BATCH
        if role is Role.BATCH and re.search(_EVALUATION, setting.key)
        else role
    )


def role_by_name(key: str) -> Role:
    name = leaf_of(key)
    if name in ("type", "name", "size") and "." in key:
        name = f"{leaf_of(key.rpartition('.')[0])}_{name}"
    if re.search(_ABOUT_ANOTHER, name) and not re.search(_BY_NAME[Role.ACCUMULATION], name):
        return Role.TASK
    if name.endswith("lora_rank"):
        return Role.MODEL
    return next((role for role, words in _BY_NAME.items() if re.search(words, name)), Role.OTHER)


def may_plan(role: Role) -> bool:
    return role not in (Role.TASK, Role.PLACE)


def is_about_memory(role: Role) -> bool:
    return may_plan(role) and role is not Role.OTHER


def amount_if_unset(setting: Setting, settings: list[Setting]) -> int:
    """A guess at what None, 0 or -1 comes to. It is 0 for any other value, and without a guess."""
    if not (setting.value is None or (type(setting.value) is int and setting.value in (0, -1))):
        return 0
    role = role_of(setting)
    if role in (Role.BATCH, Role.EVALUATION_BATCH):
        batches = [s for s in settings if role_of(s) is Role.BATCH and s.amount > 0]
        given = [each for each in batches if each.is_on_command] or batches
        return int(max((each.amount for each in given), default=_USUAL_BATCH))
    return _USUAL_TILE if re.fullmatch(r"tile(_size)?", leaf_of(setting.key)) else 0


def may_be_piece(batch: Setting, batches: list[Setting]) -> bool:
    wholes = [each for each in batches if not _PIECE.search(leaf_of(each.key))]
    return batch not in wholes and any(whole.amount >= batch.amount for whole in wholes)


def is_negated(setting: Setting) -> bool:
    return leaf_of(setting.key).startswith(("no_", "disable_"))


def saves_already(setting: Setting) -> bool:
    """Such a switch could only be turned the wrong way."""
    is_on = setting.value is (not is_negated(setting))
    return is_on and role_of(setting) is Role.ECONOMY and "foreach" not in setting.key


def is_quantity(setting: Setting) -> bool:
    is_number = type(setting.value) in (int, float) or setting.stands_for > 0
    is_number = is_number and not setting.choices
    return is_number and role_of(setting) not in (Role.PRECISION, Role.ECONOMY)


def values_to_try(setting: Setting) -> list[Value]:
    """Of a quantity, the first that works will do."""
    value, role = setting.stands_for or setting.value, role_of(setting)
    if role is Role.ALLOCATOR:
        return [",".join(filter(None, [str(value or ""), EXPANDABLE]))]
    if isinstance(value, bool):
        return [not value]
    if is_quantity(setting):
        assert isinstance(value, int | float)
        if isinstance(value, float):
            return [value / 2] if value > 0 else []
        if role is Role.ACCUMULATION or value == 1:
            return [2 * value] if value > 0 else []
        return [value // 2, 2 * value] if value > 1 else []
    if setting.choices:
        return _of_choices(setting)
    if role in (Role.PRECISION, Role.ECONOMY) and value in (0, 1):
        return [1 - int(value)]
    lighter = _LIGHTER.get(role, {}).get(str(value).lower(), [])
    if isinstance(value, int):
        return [16] if lighter else []
    return lighter if str(value).islower() else [_SPELLINGS.get(str(v), v) for v in lighter]


def _of_choices(setting: Setting) -> list[Value]:
    others = [choice for choice in setting.choices if choice != setting.value]
    if len(others) <= _MOST_CHOICES:
        return others
    family, size = _family_and_size(setting.value)
    smaller = [(s, c) for c in others for f, s in [_family_and_size(c)] if f == family and s < size]
    relatives = [choice for _, choice in sorted(smaller, key=lambda pair: -pair[0])]
    return (relatives + [each for each in others if _PROMISING.match(str(each))])[:_MOST_CHOICES]


def _family_and_size(value: Value | None) -> tuple[str, int]:
    """As of resnet50."""
    parts = re.fullmatch(r"(\D*)(\d{1,9})", str(value))
    return (parts[1], int(parts[2])) if parts else (str(value), 0)
