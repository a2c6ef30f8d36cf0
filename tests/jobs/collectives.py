"""Each collective, with the result that real cards would give. Run as a rank, or given a count."""

import os
import sys

import torch
import torch.distributed as dist


def numbers(*values):
    return torch.tensor(values, device="cuda")


def check_collectives():
    rank, world = dist.get_rank(), dist.get_world_size()
    ranks = list(range(world))
    for reduction, expected in ("SUM", sum(ranks) + world), ("MAX", world), ("MIN", 1):
        value = numbers(rank + 1)
        dist.all_reduce(value, getattr(dist.ReduceOp, reduction))
        assert value.item() == expected
    gathered = torch.empty(world, 2, dtype=torch.long, device="cuda")
    dist.all_gather_into_tensor(gathered, numbers([rank, 7]))
    assert gathered.tolist() == [[each, 7] for each in ranks]
    part = numbers(0)
    dist.reduce_scatter_tensor(part, numbers(*ranks))
    assert part.item() == rank * world
    swapped = torch.empty(world, dtype=torch.long, device="cuda")
    dist.all_to_all_single(swapped, numbers(*[10 * rank + each for each in ranks]))
    assert swapped.tolist() == [10 * each + rank for each in ranks]
    parts = [numbers(0) for _ in ranks]
    dist.all_to_all(parts, [numbers(10 * rank + each) for each in ranks])
    assert [part.item() for part in parts] == swapped.tolist()
    flag = numbers(rank == world - 1)
    dist.broadcast(flag, src=world - 1)
    assert flag.item() is True
    total = numbers(1.5)
    dist.reduce(total, dst=1)
    assert total.item() == 1.5 * (world if rank == 1 else 1)

    names = [None] * world
    dist.all_gather_object(names, {"name": "x" * rank})
    assert names == [{"name": "x" * each} for each in ranks]
    dist.gather_object(rank, names if rank == 0 else None)
    assert rank or names == ranks
    dist.scatter_object_list(names, [-each for each in ranks] if rank == 0 else None)
    assert names[0] == -rank
    received = numbers(0)
    ring = [
        dist.P2POp(dist.irecv, received, (rank - 1) % world),
        dist.P2POp(dist.isend, numbers(rank), (rank + 1) % world),
    ]
    for request in dist.batch_isend_irecv(ring):
        request.wait()
    assert received.item() == (rank - 1) % world
    pair = dist.new_group([0, world - 1])
    if rank in (0, world - 1):
        value = numbers(rank)
        dist.all_reduce(value, group=pair)
        assert value.item() == world - 1

    # Made-up values agree too, however many each rank has read before.
    layer = torch.nn.Linear(300, 300, device="cuda")
    for _ in range(rank):
        layer(torch.ones(300, device="cuda")).sum().item()
    loss = layer(torch.ones(300, device="cuda")).mean().detach()
    dist.all_reduce(loss)
    dist.all_gather_object(names, loss.item())
    assert len(set(names)) == 1


def main(rank, world):
    torch.cuda.set_device(rank)
    device = torch.device("cuda", rank)
    address = "tcp://127.0.0.1:29500"
    dist.init_process_group("nccl", address, rank=rank, world_size=world, device_id=device)
    check_collectives()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    count = int(sys.argv[1])
    torch.multiprocessing.start_processes(
        main, [count], count, start_method=os.environ.get("START", "fork")
    )
