"""The card answers repeated allocations and operators without Python, and must change nothing."""

import json
import sys

from conftest import kinds, needs_torch

import willfit
from willfit.formats.capture.file import load_capture

JOB = """
    import ctypes, json, sys, torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    if sys.argv[1] == "slowly":
        card = ctypes.CDLL("libcuda.so.1")
        card.willfit_describe_stack(None)
        ctypes.c_int64.in_dll(card, "willfit_gates").value = 1

    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, x: x * 2)

    def block():
        return nn.Sequential(nn.Linear(8, 8), nn.Tanh())

    def count(frame, event, _):
        entered.extend([frame.f_code.co_name] * (event == "call"))

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(block() for _ in range(40))
            self.register_buffer("count", torch.zeros(()))

        def forward(self, x):
            self.count += 1
            for block in self.blocks[2:]:
                x = Scale.apply(x + block(x)[:, :1])
            return self.blocks[1](checkpoint(self.blocks[0], x, use_reentrant=False))

    nets = [Net().cuda() for _ in range(2)]
    optimizers = [torch.optim.Adam(net.parameters()) for net in nets]
    seen, entered = [], []
    for step in range(8):
        for net, optimizer in zip(nets, optimizers):
            lengths = torch.tensor([step + 1, 2, 0, 5]).cuda()
            mask = torch.zeros(4, 8, device="cuda")
            if step == 7:
                sys.setprofile(count)
            scores = net(torch.ones(4, 8).cuda().requires_grad_()) + mask
            sys.setprofile(None)
            chances = scores.softmax(1)
            (chances.square().sum() + scores.sum()).backward()
            optimizer.step()
            optimizer.zero_grad()
            kept = scores[lengths > 1]
            overwritten = torch.ones(4, device="cuda").add_(scores[:, 0].detach())
            seen.append([
                len(kept), int(mask.count_nonzero()), net.count.item(),
                round(sum(chances.tolist()[0]), 3), overwritten.tolist() == [1] * 4,
            ])
        with torch.no_grad():
            nets[0].eval()(torch.ones(2 + step % 2, 8).cuda())
            nets[0].train()
    print(json.dumps([seen, entered.count("_locate") + entered.count("call")]))
"""


def recorded(way):
    result = willfit.check([sys.executable, "job.py", way], gpu="T4", no_skip=True, save=way)
    assert result.verdict == "fits", (result.gaps, result.output)
    with open(way, "rb") as file:
        (stage,) = load_capture(file, way).runs[0].stages
    rows, sites = stage.allocations, [stage.sites[each] for each in stage.allocations.site]
    lines = [[stage.frames[frame] for frame in site.frames] for site in sites]
    labels = [(site.phase, site.module, site.operation, site.kind) for site in sites]
    facts = stage.events, stage.steps, rows.requested, rows.seen_as, labels, lines
    return facts, *json.loads(result.output.splitlines()[-1])


@needs_torch("2.9")
def test_a_capture_is_the_same_as_with_python_at_each_call(write):
    write(JOB)
    facts, seen, asked = recorded("quickly")
    slow_facts, slow_seen, slow_asked = recorded("slowly")
    for quick, slow in zip(facts, slow_facts, strict=True):
        assert quick == slow
    assert seen == slow_seen
    assert seen[-2:] == [[3, 0, 15, 1, False], [3, 0, 8, 1, False]]
    assert asked < slow_asked / 10


def test_a_job_that_wants_a_value_late_is_run_again_if_it_fails(check):
    result = check(
        """
        net = nn.Linear(8, 4).cuda()
        optimizer = torch.optim.SGD(net.parameters())
        for step in range(12):
            chances = net(torch.ones(8).cuda()).softmax(0)
            chances[0].backward()
            optimizer.step()
            if step > 8:
                assert abs(sum(chances.tolist()) - 1) < 1e-3
        """
    )
    assert (result.verdict, kinds(result.gaps)) == ("fits", []), result.output
