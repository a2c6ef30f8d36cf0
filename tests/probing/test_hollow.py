"""Large weights cost no host RAM, and data keeps its values."""

import subprocess
import sys

import torch
from conftest import GiB, MiB, kinds

HOST_RAM = """
        import re
        def resident():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
        torch.ones(1).cuda()
        before = resident()"""


def growth(result, gaps=()):
    assert kinds(result.gaps) == list(gaps), (result.gaps, result.output)
    return int(result.output.split()[-1])


def test_initialising_casting_copying_and_moving(check):
    result = check(
        HOST_RAM
        + """
        import copy
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear, self.table = nn.Linear(8192, 8192), nn.Embedding(8192, 8192)
                self.drawn = nn.Parameter(torch.randn(8192, 8192) * 0.02)
                self.zeros = nn.Parameter(torch.zeros(8192, 8192))
                nn.init.trunc_normal_(self.linear.weight)
                self.table.weight.data.uniform_().mul_(2).clamp_(0, 1)
        model = nn.Sequential(Block(), Block()).half()
        average = copy.deepcopy(model).float()
        model.cuda().cpu().cuda()
        print(resident() - before)
        """
    )
    assert growth(result, gaps=["never-called"]) < 64 * MiB
    assert GiB <= result.peak.allocated_bytes < GiB + MiB


def test_loading_files_of_weights(check, write):
    write(
        """
        import torch
        from safetensors.torch import save_file
        weights = {f"{index}.weight": torch.ones(4096, 4096) for index in range(4)}
        torch.save(weights, "model.pt")
        save_file(weights, "model.safetensors")
        torch.save({"features": torch.arange(1 << 21).float()}, "data.pt")
        """,
        "save.py",
    )
    subprocess.run([sys.executable, "save.py"], check=True)
    result = check(
        HOST_RAM
        + """
        from safetensors.torch import load_file
        model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(4)))
        kept = []
        for weights in torch.load("model.pt"), load_file("model.safetensors"):
            model.load_state_dict(weights)
            kept.append(torch.stack([weight.half() for weight in weights.values()]).cuda())
        kept.append(torch.load("model.pt", map_location="cuda"))
        kept.append(load_file("model.safetensors", "cuda"))
        grown = resident() - before
        torch.save({}, "model.pt")
        assert weights["0.weight"][0, 0] == 1
        assert torch.load("data.pt")["features"].double()[-1] == (1 << 21) - 1
        print(grown)
        """
    )
    assert growth(result) < 64 * MiB
    assert 768 * MiB <= result.peak.allocated_bytes < 769 * MiB


def test_data_and_masks_keep_their_values(check):
    result = check(
        """
        class Data(torch.utils.data.Dataset):
            def __init__(self):
                self.rows = torch.randn(2048, 1024) * 2
        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.data = Data()
                self.register_buffer("mask", torch.ones(1024, 1024).tril())
        layer = Attention().cuda()
        assert 1.9 < layer.data.rows.std() < 2.1
        assert layer.mask.sum().item() == 1024 * 1025 / 2
        """
    )
    assert result.verdict == "fits", result.output


def test_a_checkpoint_that_is_read_record_by_record_is_mapped(check, tmp_path):
    state = {"a.weight": torch.full((1 << 21,), 2.0), "a.bias": torch.ones(4)}
    torch.save(state, tmp_path / "model.pth")
    result = check("""
        reader = torch.PyTorchFileReader("model.pth")
        for name, size in ("data/0", 8 << 20), ("data/1", 16):
            record = reader.get_storage_from_record(name, size, torch.UntypedStorage)
            values = torch.empty(0).set_(record.untyped_storage())
            print("record", len(values), values[-1].item(), values.cuda().is_cuda)
        print("mapped", "model.pth" in open("/proc/self/maps").read())
    """)
    assert f"record {1 << 21} 2.0 True\nrecord 4 1.0 True\nmapped True" in result.output
