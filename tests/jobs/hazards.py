"""What would go wrong only on a real card. The remedies' real `Card` runs on two virtual ones.

Usage: hazards.py CASE..., under `check` with WILLFIT_FIND_RACES. Each case is a forked process, and
prints its name if it passes.
"""

import gc
import io
import os
import sys
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import torch
import torch._dynamo
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from willfit.probe.remedies.refusal import UnsafeRemedyError
from willfit.probe.remedies.torch import apply
from willfit.probe.remedies.torch.card import CardAccess
from willfit.protocol.remedies import Remedies

USES = Counter()
MiB = 1 << 20
STREAM = {"stream_above_bytes": 1, "in_flight_bytes": 4 * MiB}
PARK = {"step_piece_bytes": MiB, "optimizer_host_bytes": 64 * MiB}
OFFLOAD = {"offload_bytes": 64 * MiB, "in_flight_bytes": 2 * MiB}


class Counted(CardAccess):
    def start_copy(self, host, storage, inwards, kind):
        USES[kind] += 1
        return super().start_copy(host, storage, inwards, kind)

    @contextmanager
    def recomputing(self):
        USES["recomputed"] += 1
        yield


def remedy(**remedies):
    card = Counted()
    apply(Remedies(**remedies), card)
    return card


@contextmanager
def fails(words, kind=RuntimeError):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with {words!r}")


def layers(device="cuda"):
    blocks = (nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(4))
    return nn.Sequential(*blocks).to(device)


def train(device):
    model = layers(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        model(torch.empty(512, 512, device=device)).sum().backward()
        optimizer.step()
        [
            value.clone()
            for each in optimizer.state_dict()["state"].values()
            for value in each.values()
        ]


@torch.no_grad()
def infer(device):
    model = layers(device)
    for _ in range(2):
        model(torch.empty(512, 512, device=device))


def start_copy(inwards, device="cuda:0"):
    tensor, host = torch.zeros(MiB, device=device), torch.empty(MiB, pin_memory=True)
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        target, source = (tensor, host) if inwards else (host, tensor)
        target.copy_(source, non_blocking=True)
    return tensor, host, stream.record_event()


def case_a_read_before_its_copy_fails():
    tensor, _, event = start_copy(inwards=True, device="cuda:1")
    event.wait(torch.cuda.current_stream(0))
    with fails("races"):
        tensor.sum()
    event.wait(torch.cuda.current_stream(1))
    tensor.sum()


def case_a_copy_before_its_kernel_fails():
    tensor, host = torch.zeros(MiB, device="cuda"), torch.empty(MiB, pin_memory=True)
    with fails("races"), torch.cuda.stream(torch.cuda.Stream()):
        host.copy_(tensor, non_blocking=True)


def case_a_block_that_is_reused_during_its_copy_fails():
    tensor, _, event = start_copy(inwards=False)
    tensor.sum()
    del tensor
    with fails("races"):
        torch.ones(MiB, device="cuda")
    event.synchronize()
    torch.ones(MiB, device="cuda")


def case_a_read_by_the_host_before_its_copy_fails():
    _, host, event = start_copy(inwards=False)
    event.wait()
    with fails("races"):
        host.clone()
    torch.cuda.synchronize()
    host.clone()


def case_training_on_another_device_has_no_race():
    remedy(**PARK, **OFFLOAD, recompute=("Sequential.1",))
    train("cuda:1")
    assert min(USES["optimizer"], USES["activations"]) > 8
    before = USES.copy()
    train("cuda:0")  # which is left alone
    assert before == USES


def case_streaming_on_another_device_has_no_race():
    remedy(**STREAM)
    infer("cuda:1")
    assert USES["weights"] >= 12


def case_parking_that_waits_on_the_current_device_is_caught():
    remedy(**PARK).await_copy = torch.cuda.Event.wait
    with fails("races"):
        train("cuda:1")


def case_offload_that_does_not_wait_is_caught():
    remedy(**OFFLOAD).await_copy = lambda event: None
    with fails("races"):
        train("cuda:0")


def case_streaming_that_does_not_wait_is_caught():
    remedy(**STREAM).await_copy = lambda event: None
    with fails("races"):
        infer("cuda:0")


def read_on_a_side_stream():
    """Which is sound, since autograd keeps the tensor until after the wait."""
    model, side = layers(), torch.cuda.Stream()
    x = torch.empty(512, 512, device="cuda", requires_grad=True).exp()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.no_grad():
        x.norm()
    x = x * 2
    loss = model(model(x)).sum()
    torch.cuda.current_stream().wait_stream(side)
    loss.backward()


def case_a_saved_tensor_may_be_read_on_a_side_stream():
    remedy(**OFFLOAD, recompute=("Sequential.1",))
    read_on_a_side_stream()
    assert USES["activations"] > 8


def case_a_recomputed_modules_output_may_be_read_on_a_side_stream():
    remedy(recompute=("Sequential",))
    model, side = nn.Sequential(nn.Sigmoid()), torch.cuda.Stream()
    x = model(torch.empty(512, 512, device="cuda", requires_grad=True))
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.no_grad():
        x.norm()
    x = x * 2
    loss = (x * 2).sum()
    torch.cuda.current_stream().wait_stream(side)
    loss.backward()
    assert USES["recomputed"] == 1


def case_offload_that_ignores_side_streams_is_caught():
    remedy(**OFFLOAD).await_side_streams = lambda remedy: None
    with fails("races"):
        read_on_a_side_stream()


class Forking(nn.Linear):
    def forward(self, x):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.ones(1, device="cuda")
        return super().forward(x).sin()


def case_a_module_with_a_stream_is_not_recomputed():
    remedy(recompute=("Forking",))
    Forking(8, 8, device="cuda")(torch.ones(8, device="cuda")).sum().backward()
    assert not USES


class Recurrent(nn.Module):
    def __init__(self, kind, dropout):
        super().__init__()
        self.rnn = kind(32, 32, 2, dropout=dropout)
        self.after = nn.Sequential(nn.Dropout(), nn.Linear(32, 32), nn.Dropout())

    def forward(self, x):
        return self.after(self.rnn(x)[0])


def draws_of_rnns(dropout):
    """cuDNN's dropout is seeded anew by a draw, which would move the generator on."""
    torch.manual_seed(0)
    offsets = []
    for kind in nn.LSTM, nn.GRU, nn.RNN:
        model = Recurrent(kind, dropout).cuda()
        for _ in range(2):
            model(torch.empty(4, 4, 32, device="cuda")).sum().backward()
            offsets.append(torch.cuda.default_generators[0].get_offset())
    return offsets


def case_recompute_leaves_cudnns_dropout_alone():
    plain = draws_of_rnns(0.3)
    remedy(recompute=("Recurrent", "Recurrent.rnn", "Recurrent.after"))
    assert draws_of_rnns(0.3) == plain
    assert USES["recomputed"] == 6  # only what comes after


def case_recompute_takes_an_rnn_without_dropout():
    plain = draws_of_rnns(0)
    remedy(recompute=("Recurrent.rnn",))
    assert draws_of_rnns(0) == plain
    assert USES["recomputed"] == 6


class Telling(nn.Linear):
    def forward(self, x):
        cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
        flags = cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.enabled, cuda.flash_sdp_enabled()
        print(*flags, torch.cuda.default_generators[0].get_offset())
        return nn.functional.dropout(super().forward(x)).sin()


def case_recompute_restores_flags_and_draws_and_puts_them_back():
    remedy(recompute=("Telling",))
    model, x = Telling(8, 8, device="cuda"), torch.randn(8, device="cuda")
    with redirect_stdout(io.StringIO()) as told:
        torch.backends.cuda.matmul.allow_tf32 = True
        with torch.backends.cudnn.flags(allow_tf32=False), sdpa_kernel(SDPBackend.MATH):
            loss = model(x).sum()
        torch.backends.cuda.matmul.allow_tf32 = False
        loss.backward()
        model(x)
    first, again, later = map(str.split, told.getvalue().splitlines())
    assert first == again
    assert all(before != after for before, after in zip(first, later, strict=True))


def case_recompute_stops_a_job_whose_variable_has_changed():
    class Scaled(nn.Linear):
        def forward(self, x):
            return (super().forward(x) * scale).sin()

    remedy(recompute=("Scaled",))
    scale = 1
    loss = Scaled(8, 8, device="cuda")(torch.ones(8, device="cuda")).sum()
    scale = 2
    with fails("were changed between", UnsafeRemedyError), redirect_stderr(io.StringIO()):
        loss.backward()


def convolutions():
    remedy(**STREAM)
    model = nn.Sequential(*(nn.Conv2d(128, 128, 3, padding=1) for _ in range(4))).cuda()
    assert torch.cuda.memory_allocated() < MiB / 2
    return model.requires_grad_(False), torch.empty(1, 128, 8, 8, device="cuda")


def case_streamed_weights_come_back_for_torchscript():
    model, x = convolutions()
    for native in torch.jit.script(model[:2]), torch.jit.trace(model[2:], x):
        native(x)
        model(x)
        native(x)


def case_the_weights_of_loaded_torchscript_are_not_streamed():
    remedy(**STREAM)
    model = torch.jit.script(layers("cpu")).cuda()
    model(torch.empty(512, device="cuda"))
    assert not USES


def case_streamed_weights_come_back_for_the_compiler():
    model, x = convolutions()
    torch.compile(model, backend="aot_eager")(x)
    assert all(type(weight) is nn.Parameter for weight in model.parameters())


def case_streamed_weights_come_back_before_a_graph_is_captured():
    (model, x), graph = convolutions(), torch.cuda.CUDAGraph()
    model(x)
    with torch.cuda.graph(graph):
        copies = USES["weights"]
        model(x)
    graph.replay()
    model(x)
    assert USES["weights"] == copies


def case_a_streamed_weight_stays_once_its_address_is_taken():
    model, x = convolutions()
    addresses = [
        model[0].weight.data_ptr(),
        model[1].weight.__cuda_array_interface__["data"][0],
        model[2].weight.untyped_storage().data_ptr(),
    ]
    model(x)
    assert all(addresses)
    assert addresses == [layer.weight.data_ptr() for layer in model[:3]]


def case_a_streamed_weight_may_be_used_on_a_side_stream():
    (model, x), side = convolutions(), torch.cuda.Stream()
    model(x)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model[:2](x)
    model[2:](x)


def case_a_streamed_weight_may_be_differentiated():
    remedy(**OFFLOAD | STREAM)
    table = nn.Embedding(512, 512).cuda()
    loss = table(torch.arange(512, device="cuda")).sin().sin().sin().sum()
    assert torch.autograd.grad(loss, table.weight)[0].is_cuda


def case_native_code_that_reads_an_absent_weight_fails():
    model, x = convolutions()
    with fails("no memory"), torch._C.DisableTorchFunctionSubclass():
        model(x)


def case_memory_that_cannot_be_pinned_is_pageable():
    def scarce(*sizes, empty=torch.empty, **options):
        if options.get("pin_memory"):
            raise RuntimeError("CUDA error: out of memory")
        return empty(*sizes, **options)

    card = remedy(**PARK, **OFFLOAD)
    assert card.pinned(MiB).is_pinned()
    torch.empty = scarce
    train("cuda:0")
    assert min(USES["optimizer"], USES["activations"]) > 8


def has_expandable_segments():
    tensor = torch.empty(MiB, device="cuda")
    return tensor.is_cuda and torch.cuda.memory_snapshot()[0]["is_expandable"]


def case_segments_expand_where_the_driver_can():
    remedy(expandable_segments=True)
    assert has_expandable_segments()


def case_a_plan_that_is_carried_to_wsl_neither_expands_nor_pins():
    os.path.exists = lambda path, exists=os.path.exists: path == "/dev/dxg" or exists(path)
    with redirect_stderr(io.StringIO()) as told:
        card = remedy(expandable_segments=True)
        assert not has_expandable_segments()
    assert "no expandable segments" in told.getvalue()
    assert not card.pinned(MiB).is_pinned()


def case_8_bit_adam_is_the_same_algorithm_or_refused():
    remedy(eight_bit_optimizer=True)
    weights = list(layers().parameters())
    assert type(torch.optim.AdamW(weights, weight_decay=0.1)).__name__ == "AdamW8bit"
    assert type(torch.optim.Adam(weights)).__name__ == "Adam8bit"
    with redirect_stderr(io.StringIO()):
        for name, value in ("weight_decay", 0.1), ("maximize", True), ("amsgrad", True):
            with fails(name, UnsafeRemedyError):
                torch.optim.Adam(weights, **{name: value})
            with fails(name, UnsafeRemedyError):
                torch.optim.Adam([{"params": weights, name: value}])


def passes(case):
    if not os.fork():
        try:
            case()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.wait()[1] == 0


warnings.simplefilter("ignore")
gc.freeze()  # or each fork copies the whole heap
for name in sys.argv[1:]:
    print("passed" if passes(globals()[name]) else "FAILED", name)
