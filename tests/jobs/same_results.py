"""Trains with real arithmetic, plainly and under each set of remedies, and prints what differed.

Usage: same_results.py DEVICE. Each run is a forked process, since remedies stay applied.
"""

import copy
import io
import json
import multiprocessing
import random
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from types import SimpleNamespace

import numpy
import torch
import torch._dynamo
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from willfit.probe.remedies.torch import apply, optimizers
from willfit.probe.remedies.torch.card import CardAccess
from willfit.probe.remedies.torch.moving import host_copies
from willfit.protocol.remedies import Remedies

DEVICE = sys.argv[1]
USES = Counter()


class Ended:
    def synchronize(self):
        pass


class Host(CardAccess):
    """The host's own memory in a card's place. Storages really are emptied and filled again."""

    type = "cpu"

    def is_above(self, size):
        return size < 1 << 40

    def may_move(self):
        return True

    def on_default_stream(self):
        return nullcontext()

    def await_copy(self, event):
        pass

    def pinned(self, size):
        return torch.empty(size, dtype=torch.uint8)

    def start_copy(self, host, storage, inwards, kind):
        places = host.untyped_storage(), storage
        places[inwards].copy_(places[not inwards])
        return Ended()


class Counted(Host if DEVICE == "cpu" else CardAccess):
    def start_copy(self, host, storage, inwards, kind):
        USES[kind] += 1
        return super().start_copy(host, storage, inwards, kind)

    @contextmanager
    def recomputing(self):
        USES["recomputed"] += 1
        yield


class Cache:
    def __init__(self):
        self.keys = []


class AsksTwice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, upstream):
        return upstream * (context.saved_tensors[0] + context.saved_tensors[0])


class Block(nn.Module):
    """It has every kind of state that a second forward pass could upset."""

    def __init__(self):
        super().__init__()
        self.linear = nn.utils.parametrizations.spectral_norm(nn.Linear(32, 32))
        self.norm, self.dropout = nn.BatchNorm1d(32), nn.Dropout(0.3)
        self.calls, self.history = 0, []

    def forward(self, x, *, cache):
        self.calls += 1
        self.history.append(self.calls)
        cache.keys.append(x[:1] * 2)
        scale = random.random() + numpy.random.rand() + 1 / self.calls
        y = self.dropout(self.norm(self.linear(x)).relu_()) * scale + sum(cache.keys)
        return x + AsksTwice.apply(y.tanh())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(300, 32), nn.Linear(32, 300)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.hooked = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32))
        self.in_place = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(32, 32), nn.SiLU())
        self.hook_calls = []
        self.hooked[1].register_forward_hook(self.count)

    def count(self, *arguments):
        self.hook_calls.append(1)

    def forward(self, tokens):
        x, cache = self.embed(tokens), Cache()
        for block in self.blocks:
            x = block(x, cache=cache)
        x = self.in_place(self.hooked(x))
        return self.head(x) + functional.linear(x, self.embed.weight), x


def copies_of(optimizer):
    """Later steps must leave them alone. What is plainly on the host takes more to be copied."""
    state = optimizer.state_dict()["state"].values()
    values = [value for each in state for value in each.values() if value.dim()]
    on_card = [each for each in values if each.is_cuda or type(each) is not torch.Tensor]
    places = {id(each): (each.detach().cpu(), each.to("cpu")) for each in on_card}
    copies = [it for each in values for it in places.get(id(each), [each.clone()] * 2)]
    return copies + [each.cpu() for each in copy.deepcopy(values)]


def train(make_optimizer, autocast=False, penalty=False, smoothing=0.0):
    model = Model().to(DEVICE)
    optimizer = make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    losses = []
    for step in range(4):
        optimizer.zero_grad()
        for _ in range(2):
            tokens, labels = torch.randint(300, (2, 96)).to(DEVICE)
            labels[:5] = -100
            with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
                logits, features = model(tokens)
                loss = functional.cross_entropy(logits, labels, label_smoothing=smoothing)
            if penalty:
                slopes = torch.autograd.grad(loss, model.blocks[0].norm.weight, create_graph=True)
                loss = loss + slopes[0].square().sum() + features.mean()
            model.eval()  # a recomputation must still be in training mode
            loss.backward()
            model.train()
            losses.append(loss.detach())
        optimizer.step()
        schedule.step()
        if step == 1:
            saved = io.BytesIO()
            torch.save(optimizer.state_dict(), saved)
            optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
        if step == 2:
            copies = copies_of(optimizer)
    whole = io.BytesIO()
    torch.save(model.hooked[0], whole)
    assert b"willfit" not in whole.getvalue()
    state = optimizer.state_dict()["state"].values()
    return {
        "losses": losses,
        "gradients": [weight.grad for weight in model.parameters()],
        "weights": list(model.parameters()),
        "buffers": list(model.buffers()),
        "optimizer": [value.cpu() for each in state for value in each.values()],
        "copies": copies,
        "attributes": [*(block.history for block in model.blocks), model.hook_calls],
    }


def infer():
    model = Model().to(DEVICE).eval()
    model.load_state_dict(Model().state_dict())
    twin, outputs = copy.deepcopy(model), []
    for mode in torch.no_grad, torch.inference_mode, torch.no_grad:
        with mode():
            outputs.append(model(torch.randint(300, (96,)).to(DEVICE))[0])
        model.head.weight.data.mul_(2)
        model.embed.weight.detach()[5:].add_(1)
    outputs.append(twin.double()(torch.arange(96, device=DEVICE))[0])
    whole = io.BytesIO()
    torch.save(model.head, whole)
    assert b"willfit" not in whole.getvalue()
    return {"outputs": outputs, "weights": list(model.state_dict().values())}


def changes_in_place():
    x = torch.ones(4096, device=DEVICE, requires_grad=True).exp()
    try:
        x.add_(1).sum().backward()
    except RuntimeError as error:
        return {"refused": ["modified by an inplace operation" in str(error)]}
    return {"refused": [False]}


def transforms():
    x = torch.ones(4096, device=DEVICE)
    return {"slopes": [torch.func.grad(lambda x: x.sin().sum())(x)], **train(torch.optim.SGD)}


def transposed_logits():
    results = []
    for shape in (6, 40), (6, 5, 8), (200, 1):
        logits = torch.randn(*shape, 300, device=DEVICE, requires_grad=True)
        labels = torch.randint(300, shape).to(DEVICE)
        labels[0] = -100
        losses = functional.cross_entropy(logits.movedim(-1, 1), labels, reduction="none")
        USES["split"] += "RowLosses" in losses.grad_fn.name()
        (gradient,) = torch.autograd.grad(losses.square().sum(), logits)
        results += [losses, gradient, gradient.stride()]
        loss = functional.cross_entropy(logits.movedim(-1, 1), labels)
        results += torch.autograd.grad(loss, logits)  # a card adds the loss itself up in any order
    return {"results": results}


def saved_by_a_signal():
    model, saved = Model().to(DEVICE), []
    optimizer, adam = torch.optim.Adam(model.parameters()), sys.modules["torch.optim.adam"]

    def save(*details):
        state = optimizer.state_dict()
        torch.save(state, io.BytesIO())
        saved.append([len(state["state"]), len(state["param_groups"][0]["params"])])

    def interrupted(*arguments, update=adam.adam, **keywords):
        signal.raise_signal(signal.SIGUSR1)
        update(*arguments, **keywords)

    model(torch.arange(96, device=DEVICE))[0].sum().backward()
    optimizer.step()
    signal.signal(signal.SIGUSR1, save)
    adam.adam = interrupted
    optimizer.step()
    return {"saved": [min(saved), max(saved)], "weights": list(model.parameters())}


def fast_paths():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).to(DEVICE).eval()
    layer, x = model.layers[0], torch.randn(2, 8, 64).to(DEVICE)
    mask = torch.arange(16, device=DEVICE).view(2, 8) > 11
    with torch.no_grad():
        outputs = [model(x, src_key_padding_mask=mask), layer(x), layer.self_attn(x, x, x)[0]]
        return {"outputs": [*outputs, torch.jit.script(layer)(x)]}


def edits():
    """Each is followed by other layers' calls, which send the weight to the host."""
    ways = [
        lambda layer: layer.state_dict()["weight"].data.zero_(),
        lambda layer: layer.weight.T.data.mul_(2),
        lambda layer: layer.weight[3].data.add_(1),
        lambda layer: torch.from_dlpack(layer.weight.detach()).add_(1),
        lambda layer: layer.weight.untyped_storage().fill_(0),
        lambda layer: torch._foreach_mul_([layer.weight], 2),
        lambda layer: torch.add(layer.weight, 1, out=layer.weight),
        lambda layer: torch.ops.aten.neg_(layer.weight),
        lambda layer: nn.init.eye_(layer.weight),
        lambda layer: functional.embedding(rows, layer.weight, max_norm=0.1),
        lambda layer: torch.embedding_renorm_(layer.weight, rows, 0.1, 2),
        lambda layer: setattr(layer.weight, "data", layer.weight * 3),
    ]
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(len(ways) + 2))).to(DEVICE)
    rows, x, outputs = torch.arange(9, device=DEVICE), torch.ones(1, 64, device=DEVICE), []
    with torch.no_grad():
        for layer, edit in zip(model, ways, strict=False):
            model(x)
            edit(layer)
            model(x)
            outputs.append(layer(x))
    return {"outputs": outputs}


def threads():
    model = nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1) for _ in range(4))).to(DEVICE)
    inputs = torch.randn(60, 1, 32, 16, 16).to(DEVICE)
    with ThreadPoolExecutor(3) as pool:
        return {"outputs": list(pool.map(torch.no_grad()(model), inputs))}


class Slotted:
    __slots__ = ("count",)


class Using(nn.Linear):
    def __init__(self, value):
        super().__init__(32, 32, device=DEVICE)
        self.value = value

    def forward(self, x):
        return (functional.linear(x, self.weight) * self.value()).sin().sin()


def hidden_state():
    """No second call would get the first one's value."""
    box, slotted, local, array = SimpleNamespace(count=1), Slotted(), threading.local(), [0]
    slotted.count, array[0], counter = 1, numpy.ones(1), iter(range(1, 99))
    private, start = random.Random(0), time.monotonic()

    def counted(holder):
        holder.count += 1
        return holder.count

    def in_an_array():
        array[0] += 1
        return float(array[0][0])

    def in_a_global():
        USES["calls"] += 1
        return USES["calls"]

    values = [
        lambda: counted(box),
        lambda: counted(slotted),
        in_an_array,
        in_a_global,
        lambda: next(counter),
        lambda: private.random(),
        lambda: local.scale,
        lambda: 1 + (time.monotonic() < start),
        lambda: 1 + (numpy.random.default_rng().random() > 1),
    ]
    gradients = []
    for model in map(Using, values):
        local.scale = 2
        loss = model(torch.ones(8, 32, device=DEVICE)).sum()
        local.scale = 3
        gradients += torch.autograd.grad(loss, model.weight)
    return {"gradients": gradients}


def switches():
    """They are set around the forward pass alone."""
    model = nn.TransformerEncoderLayer(32, 4, 128, 0.0, batch_first=True).to(DEVICE)
    scale = ContextVar("scale", default=1)
    last, token = Using(lambda: scale.get()), scale.set(2)
    with sdpa_kernel(SDPBackend.MATH):
        loss = last(model(torch.randn(2, 8, 32).to(DEVICE))).square().sum()
    scale.reset(token)
    return {"gradients": torch.autograd.grad(loss, model.parameters())}


JOBS = {
    "adamw": lambda: train(lambda weights: torch.optim.AdamW(weights, foreach=True)),
    "autocast": lambda: train(lambda w: torch.optim.SGD(w, 0.1, momentum=0.9), autocast=True),
    "double backward": lambda: train(torch.optim.SGD, penalty=True),
    "smoothing": lambda: train(torch.optim.SGD, smoothing=0.1),
    "fused": lambda: train(lambda weights: torch.optim.Adam(weights, fused=True)),
    "inference": infer,
    "in place": changes_in_place,
    "transforms": transforms,
    "transposed": transposed_logits,
    "signal": saved_by_a_signal,
    "fast paths": fast_paths,
    "edits": edits,
    "threads": threads,
    "hidden state": hidden_state,
    "switches": switches,
}
# The other jobs are run under every set.
SETS = {
    **dict.fromkeys(
        ["smoothing", "fused", "in place", "transforms", "transposed", "signal"], "all"
    ),
    **dict.fromkeys(["fast paths", "edits", "threads"], "stream"),
    **dict.fromkeys(["hidden state", "switches"], "recompute"),
}
MODULES = ("Model.blocks.0", "Model.blocks.2", "Model.hooked", "Model.in_place")
MODULES += ("Using", "TransformerEncoderLayer")
REMEDIES = {
    "recompute": Remedies(recompute=MODULES),
    "offload": Remedies(offload_bytes=1 << 30, in_flight_bytes=40_000),
    "loss": Remedies(loss_piece_bytes=20_000),
    "step": Remedies(step_piece_bytes=5_000),
    "state": Remedies(step_piece_bytes=5_000, optimizer_host_bytes=100_000),
    "stream": Remedies(stream_above_bytes=1, in_flight_bytes=40_000),
    "roomy": Remedies(above_bytes=1 << 40, recompute=MODULES, offload_bytes=1 << 30),
    "all": Remedies(True, 20_000, 5_000, 100_000, 0, MODULES, 150_000, 0, 0),
}


def outcome(job, remedies):
    if remedies:
        apply(REMEDIES[remedies], Counted())
    for seed in random.seed, numpy.random.seed, torch.manual_seed:
        seed(0)
    results = JOBS[job]()
    draws = [torch.rand(4), torch.rand(4, device=DEVICE), random.random(), numpy.random.rand()]
    results = {
        name: [torch.as_tensor(value).detach().double().cpu().numpy() for value in values]
        for name, values in (results | {"random": draws}).items()
    }
    return results, dict(USES)


def differences(plain, remedied):
    """The largest of each kind, relative to that kind's largest value."""
    worst = {}
    for name, values in plain.items():
        pairs = list(zip(values, remedied[name], strict=True))
        if not all(numpy.array_equal(*pair) for pair in pairs):
            largest = max(numpy.abs(each).max() for each in values)
            worst[name] = float(numpy.max([numpy.abs(a - b).max() for a, b in pairs]) / largest)
    return worst


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True, warn_only=True)
    host_copies.SMALLEST_BYTES = optimizers.SMALLEST_BYTES = 1024
    report = {}
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for job in JOBS:
            plain, _ = pool.apply(outcome, (job, None))
            for name in [SETS[job]] if job in SETS else REMEDIES:
                results, uses = pool.apply(outcome, (job, name))
                report[f"{job}/{name}"] = {"differences": differences(plain, results), **uses}
    print(json.dumps(report, indent=1))
