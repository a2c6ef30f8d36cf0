"""What a script reads from the card, and the sizes that follow from it."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT, MiB, kinds

import willfit
from willfit.analysis.verdict import card_spec
from willfit.cards import find_card
from willfit.launch.injection import environment, install_card

GUESSED = """
        def guessed(*shape):
            return nn.Linear(8, shape[-1]).cuda()(torch.ones(*shape[:-1], 8).cuda())"""


def printed(result):
    assert result.verdict == "fits", (result.gaps, result.output)
    return json.loads(result.output.splitlines()[-1])


def test_what_follows_from_data_is_exact_and_no_guess():
    job = ROOT / "tests/jobs/known_values.py"
    result = willfit.check([sys.executable, job, "400"], gpu="T4")
    assert result.output.strip().endswith("all agree"), result.output
    assert (result.verdict, kinds(result.assumptions)) == ("fits", ["context"])


def test_what_depends_on_weights_is_plausible(check):
    result = check(
        GUESSED
        + """
        logits = guessed(32, 100)
        loss = nn.functional.cross_entropy(logits, torch.randint(100, (32,)).cuda())
        assert 4 < loss.item() == loss.item() < 5
        assert torch.isfinite(loss) and not logits.isnan().any()
        assert torch.isfinite(guessed(20_000, 4000)).all()
        assert torch.allclose(logits.softmax(1).sum(1).cpu(), torch.ones(32))
        assert torch.distributions.Categorical(logits=logits).sample().max() < 100
        assert logits.detach().cpu().std() > 0.1
        allowed = torch.arange(100).cuda() % 10 == 7
        assert (logits.masked_fill(~allowed, -torch.inf).argmax(1) % 10 == 7).all().item()
        losses = [guessed(4).mean().item() for _ in range(50)]
        assert losses == sorted(set(losses), reverse=True) and losses[-1] > losses[0] / 2

        square = guessed(5, 5)
        assert torch.allclose(torch.linalg.inv(square) @ square, torch.eye(5).cuda())

        scaler, layer = torch.amp.GradScaler(), nn.Linear(8, 8).cuda()
        optimizer = torch.optim.Adam(layer.parameters())
        scaler.scale(layer(torch.ones(8).cuda()).relu().sum()).backward()
        scaler.step(optimizer)
        assert optimizer.state
        scaler.update()
        assert scaler.state_dict()["scale"] == 65536

        draws = []
        for seed in 1, 1, 2:
            torch.manual_seed(seed)
            draws.append(torch.randperm(20, device="cuda").tolist())
        assert draws[0] == draws[1] != draws[2] and sorted(draws[0]) == list(range(20))
        print(logits, f"{loss:.2f}", logits.long().sum())
        """
    )
    assert result.verdict == "fits", (result.gaps, result.output)
    assert ("made-up-values", "job.py:6") in [(a.kind, a.where) for a in result.assumptions]


def test_sizes_that_depend_on_weights_take_their_bound(check):
    result = check(
        GUESSED
        + """
        from torchvision.ops import nms
        x, known = guessed(300, 4), torch.arange(300).cuda() < 100
        high, labels = x[:, 0] > 0.9, torch.randint(4, (300,)).cuda()
        selected = [
            x[high], x[~high], x[high & known], x.nonzero(), x.unique(), x[: high.sum().item()],
            x[x.argmax(1) == labels], nms(x, x[:, 0], 0.5),
        ]
        print([len(part) for part in selected])
        """
    )
    assert printed(result) == [300, 300, 100, 1200, 1200, 300, 300, 300]
    assert "size-bound" in kinds(result.assumptions)


def test_a_peak_that_rests_on_a_bound_widens_the_range_downwards(check):
    source = GUESSED + "\n        x = guessed(1000, 1)\n        x[{}].repeat(1, 1 << 18)"
    bounded, plain = check(source.format("x[:, 0] > 0.5")), check(source.format(":"))
    assert bounded.need_bytes == plain.need_bytes
    assert bounded.need_range_bytes[1] == pytest.approx(plain.need_range_bytes[1], abs=MiB)
    assert 900 * MiB < plain.need_range_bytes[0] - bounded.need_range_bytes[0] <= 1001 * MiB
    remark = bounded.assumptions[kinds(bounded.assumptions).index("size-bound")]
    assert remark.where == "job.py:5"


def test_every_expert_gets_its_share_even_when_recomputed(check):
    result = check(
        """
        from torch.utils.checkpoint import checkpoint
        router = nn.Linear(64, 8).cuda()
        experts = nn.ModuleList(nn.Linear(64, 1 << 16) for _ in range(8)).cuda()
        def mixture(x):
            scores, chosen = router(x).softmax(1).topk(2)
            shares = [torch.where(chosen == number)[0] for number in range(8)]
            sizes[:] = map(len, shares)
            return sum(expert(x[rows]).square().sum() for expert, rows in zip(experts, shares))
        sizes = []
        checkpoint(mixture, torch.ones(1024, 64).cuda(), use_reentrant=False).backward()
        assert all(weight.grad is not None for weight in experts.parameters())
        print(sizes)
        """
    )
    assert printed(result) == [256] * 8
    assert "size-typical" in kinds(result.assumptions)
    one_expert_with_all = (1024 - 256) * 4 << 16
    assert result.need_range_bytes[1] - result.need_bytes > one_expert_with_all


@pytest.mark.parametrize(
    "line", ["x.long().flatten().bincount()", "x[:, : int(x.long().sum())] * 2"]
)
def test_a_size_with_no_bound_rules_out_fits(check, line):
    result = check(GUESSED + f"\n        x = guessed(300, 300)\n        {line}")
    assert result.verdict == "unknown"
    assert [(gap.kind, gap.where) for gap in result.gaps] == [("value-dependent-shape", "job.py:5")]


def test_sparse_tensors_dropout_in_cudnn_and_graph_replays(check):
    result = check(
        """
        eye = torch.eye(500, device="cuda")
        assert eye.to_sparse()._nnz() == eye.to_sparse_csr()._nnz() == 500
        table = nn.Embedding(100, 8, sparse=True).cuda()
        table(torch.tensor([1, 1, 2]).cuda()).sum().backward()
        assert table.weight.grad.coalesce()._nnz() == 2
        nn.LSTM(8, 8, 2, dropout=0.5).cuda()(torch.ones(3, 8).cuda())

        counts, graph = torch.zeros(9, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            counts += 1
        counts.zero_()
        graph.replay()
        print(len(counts.nonzero()))
        """
    )
    assert printed(result) == 9


def test_a_reused_block_forgets_its_values(check):
    result = check(
        GUESSED
        + """
        del guessed
        torch.zeros(100, device="cuda")
        print(len(torch.empty(100, device="cuda").nonzero()))
        """
    )
    assert printed(result) == 100


def test_following_values_changes_no_peak(write, tmp_path):
    job = write(
        """
        import torch, torchvision
        from torch import nn
        layers = nn.Embedding(999, 64), nn.TransformerEncoderLayer(64, 4), nn.GRU(64, 9)
        for model, batch in (
            (torchvision.models.resnet18(), torch.ones(8, 3, 64, 64)),
            (nn.Sequential(*layers), torch.ones(128, 32).long()),
        ):
            optimizer = torch.optim.AdamW(model.cuda().parameters())
            for step in range(3):
                with torch.autocast("cuda", enabled=step == 2):
                    loss = sum((model(batch.cuda())[0] * 2 + 1).sum() for _ in range(2))
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                stats = torch.cuda.memory_stats()
                print([stats[f"allocated_bytes.all.{key}"] for key in ("peak", "allocated")])
        """
    )
    (tmp_path / "card").mkdir()
    install_card(tmp_path / "card", card_spec(find_card("T4")))
    command = [sys.executable, job]
    bare = subprocess.run(
        command, env=environment(tmp_path / "card"), capture_output=True, text=True, check=True
    )
    assert len(bare.stdout.splitlines()) == 6
    assert willfit.check(command, gpu="T4").output.split() == bare.stdout.split()
