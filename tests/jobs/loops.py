"""Small jobs with a late peak, one for each way of writing a loop: `loops.py STEPS NAME...`.

Each runs in a fork, and so is a stage of its own.
"""

import gc
import itertools
import math
import os
import random
import sys
import threading
from collections import deque
from queue import SimpleQueue
from types import SimpleNamespace

import torch
import torch._dynamo  # optimizers import it, and once is enough
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

N = int(sys.argv[1])


def take(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


def backward(batch=None):
    loss = model(torch.ones(64, 256).cuda() if batch is None else batch.cuda()).sum()
    loss.backward()
    return loss


def train(batch=None):
    loss = backward(batch)
    optimizer.step()
    optimizer.zero_grad()
    return loss


def loader(batches, **options):
    return DataLoader(TensorDataset(torch.ones(batches * 4 - 1, 256)), batch_size=4, **options)


def threshold():
    for step in range(N):
        train()
        if step > 400:
            take(900)


def masked_rows():
    rows = torch.ones(200, 256).cuda()
    for step in range(N):
        take(400)
        train(rows[(torch.rand(200) < 0.5).cuda()])
        if step == 555:
            take(900)


def generator_that_counts():
    class Epoch:
        def steps(self):
            self.step = 0
            while self.step < 30:
                yield self.step
                self.step += 1

    epoch = Epoch()
    for number in range(N // 30):
        for _ in epoch.steps():
            train()
        if number == 15:
            take(900)


def sliced():
    for step, _ in enumerate(itertools.islice(itertools.count(), N)):
        train()
        if step == 444:
            take(900)


def _batches(long_at):
    for index in range(N):
        yield torch.empty(900_000 if str(index) == long_at else 64, 256)


def generator_with_long_sample():
    for batch in _batches("450"):
        train(batch)


def stream_with_long_sample():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return _batches("333")

    for batch in DataLoader(Stream(), batch_size=None):
        train(batch)


def long_signal():
    signals = [torch.empty(1 << 28 if index == 500 else 256 + index % 3) for index in range(N)]
    for signal in DataLoader(signals, batch_size=None):
        signal.cuda()
        train()


def long_sample_in_late_phase():
    batches = [torch.empty(300_000 if index == 7 else 64 + index % 2, 256) for index in range(60)]
    for epoch in range(N // 60):
        for batch in DataLoader(batches, batch_size=None):
            extra = take(550) if epoch >= 8 else None
            train(batch)
            del extra


def short_circuit():
    for step in range(N):
        train()
        if step % 32 == 0 and step > 400:
            take(900)


def short_circuit_reversed():
    for step in range(N):
        train()
        if step < 0 or (step > 400 and not step % 32):
            take(900)


def two_conditions_together():
    for step in range(N):
        train()
        kept = take(450) if step % 14 == 13 else None
        if step % 33 == 32:
            take(450)
        del kept


def nested_in_a_rare_branch():
    def sample(step):
        if step >= 400:
            take(900)

    for step in range(N):
        train()
        if step % 50 == 0:
            sample(step)


def milestones():
    stage, marks = 0, [100, 250, 470]
    for step in range(N):
        train()
        if step in marks:
            stage += 1
        if stage == 3:
            take(900)


def fraction():
    step = 0
    while step < N:
        train()
        if step / N > 0.8:
            take(900)
        step += 1


def while_true():
    state = {"step": 0}
    while True:
        train()
        state["step"] += 1
        if state["step"] == 444:
            take(900)
        if state["step"] >= N:
            break


def count_in_a_buffer():
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("step", torch.tensor(0))

        def update(self):
            step = self.step.item()
            self.step += 1
            if step % 10 == 0 and step > 400:
                take(900)

    average = Average().cuda()
    for _ in range(N):
        train()
        average.update()


def counts_tested_as_tensors():
    on_card, on_host = torch.zeros(1).cuda(), torch.tensor(0)
    for _ in range(N):
        train()
        on_card.add_(1)
        on_host = on_host + 2
        kept = take(450) if on_card % 150 == 0 else None
        if on_host > 700:
            take(450)
        del kept


def attribute():
    class Trainer:
        steps = 0

        def step(self):
            late = self.steps > 300 and self.steps % 16 == 0
            train()
            if late:
                take(900)
            self.steps = self.steps + 1

    trainer = Trainer()
    for _ in tqdm(range(N)):
        trainer.step()


def countdown():
    left = 444
    for _ in range(N):
        train()
        if left:
            left -= 1
        else:
            take(900)


def reset_counter():
    state = SimpleNamespace(since=0, rounds=0)
    for _ in range(N):
        train()
        state.since += 1
        if state.since == 40:
            state.since, state.rounds = 0, state.rounds + 1
            if state.rounds == 12:
                take(900)


def epochs():
    data = loader(30)
    for epoch in range(N // 30):
        for (batch,) in data:
            train(batch)
        if epoch == 14:
            take(900)


def epoch_tested_inside():
    def run_epoch(epoch):
        for index, (batch,) in enumerate(tqdm(data)):
            train(batch)
            if epoch >= 14 and index == 17:
                take(900)

    data = loader(30)
    for epoch in range(N // 30):
        run_epoch(epoch)


def step_across_epochs():
    step, data = 0, loader(30, shuffle=True)
    for _ in range(N // 30):
        for (batch,) in data:
            train(batch)
            step += 1
            if step % 431 == 0:
                take(900)


def workers_and_zip():
    for step, ((left,), _) in enumerate(zip(loader(N, num_workers=1), range(N), strict=True)):
        train(left)
        if step == 444:
            take(900)


def endless_generator():
    def cycle(data):
        while True:
            yield from data

    batches = cycle(loader(50))
    for step in itertools.count():
        train(*next(batches))
        if step == 444:
            take(900)
        if step == N:
            break


def slicing_generator():
    def batches(rows):
        for start in range(0, len(rows), 4):
            yield rows[start : start + 4]

    for step, batch in enumerate(batches(torch.ones(N * 4, 256))):
        train(batch)
        if step > 444:
            take(900)


def accumulation():
    updates = 0
    for index in range(N * 4):
        backward()
        if (index + 1) % 4 == 0:
            optimizer.step()
            updates += 1
            if updates == 444:
                take(900)


def _parts_of_a_step(devices):
    return 16 // devices


def accumulation_by_a_function():
    index = updates = 0
    while updates < N:
        index += 1
        is_accumulating = index % _parts_of_a_step(2) != 0
        backward()
        if not is_accumulating:
            optimizer.step()
            updates += 1
        if not is_accumulating and updates == 444:
            take(900)


def warm_up():
    def rate(step):
        if step < 200:
            return step / 200
        return 1.0

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    for step in range(N):
        train()
        schedule.step()
        if step == 444:
            take(900)


def varied_batches_drawn_by_the_step():
    chance = random.Random(0)
    rows = [200_000 if index == 444 * 6 + 3 else chance.randrange(9, 999) for index in range(N * 6)]
    batches = iter(DataLoader(rows, None, collate_fn=lambda count: torch.empty(count, 256)))
    for _ in range(N):
        for batch in [next(batches) for _ in range(6)]:
            backward(batch)
        optimizer.step()


def accumulation_in_short_epochs():
    for epoch in range(N // 3):
        for index in range(30):
            backward()
            if (index + 1) % 10 == 0:
                optimizer.step()
        if epoch == N // 4:
            take(900)


def accumulation_loop():
    for step in range(N):
        for part in range(3):
            backward()
            if step > 444 and part == 2:
                take(900)
        optimizer.step()


def no_optimizer():
    for step in range(N):
        backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= weight.grad
        if step == 444:
            take(900)


def inference():
    with torch.no_grad():
        for index, (batch,) in enumerate(loader(N)):
            model(batch.cuda())
            if index == 444:
                take(900)


def validation():
    for step in range(1, N):
        train()
        if step % 100 == 0:
            with torch.no_grad():
                for (batch,) in loader(40):
                    model(batch.cuda())
                    take(900 if step > 450 else 10)


def progressive_resizing():
    for step in range(N):
        train()
        take([10, 50, 900, 20, 30][step * 5 // N])


def schedule():
    sizes = {150: 20, 444: 900}
    for step in range(N):
        train()
        take(sizes.get(step, 1))


def after_the_loop():
    for _ in range(N):
        train()
    take(900)


def list_of_batches():
    batches = [torch.ones(4, 256)] * 444 + [torch.ones(500_000, 256)] + [torch.ones(4, 256)] * N
    for batch in batches:
        train(batch)


def replay_buffer():
    buffer = []
    for _ in range(N):
        train()
        buffer.append(0)
        if len(buffer) > 444:
            take(900)


def count_out_of_reach():
    seen = set()
    for step in range(N):
        train()
        seen.add(step)
        if len(seen) == 444:
            take(900)


def skip_breaks_the_script():
    seen = set()
    for step in range(N):
        train()
        seen.add(step)
    assert len(seen) == N
    take(900)


def leak():
    kept = []
    for _ in range(N):
        train()
        kept.append(take(2))


def outputs_joined():
    for _ in range(3):
        outputs = []
        with torch.no_grad():
            for _ in range(N // 3):
                model(torch.ones(64, 256).cuda())
                outputs.append(take(2))
        torch.cat(outputs)


def growing_tensor():
    joined = take(1)
    for _ in range(N):
        train()
        joined = torch.cat([joined, take(1)])


def queue():
    recent = deque(maxlen=100)
    for _ in range(N):
        train()
        recent.append(take(2))


def cleared_each_epoch():
    for _ in range(N // 60):
        kept = []
        for _ in range(60):
            train()
            kept.append(take(2))


def folds():
    models = []
    for _ in range(8):
        models.append(take(110))
        for _ in range(N // 8):
            train()


def random_sizes():
    choose = random.Random(0)
    for _ in range(N):
        train()
        take(choose.choice([10, 20, 900]))


def padded_by_hand():
    choose = random.Random(0)
    lengths = iter([*choose.choices(range(20, 32), k=444), 500_000, *[20] * N])
    for _ in range(N):
        train(torch.ones(next(lengths), 256))


def padded_beneath_a_level_peak():
    lengths = iter([*random.Random(0).choices(range(20, 32), k=144), 500_000, *[20] * N])
    for _ in range(N // 4):
        train(torch.empty(next(lengths), 256))
        take(100)


def _on_slices(step):
    lengths = [*random.Random(0).choices(range(20, 32), k=144), 200_000, *[20] * N]
    corpus = torch.empty(200_000, 256, device="cuda")
    for length in lengths[: N // 4]:
        step(corpus[:length])
        take(100)


def sliced_beneath_a_level_peak():
    _on_slices(train)


def sliced_beside_a_mask():
    ids = torch.arange(8).cuda()
    _on_slices(lambda rows: (ids[ids > 3], train(rows)))


def sliced_and_then_masked():
    _on_slices(lambda rows: train(rows[rows[:, 0] > 0]))


def sliced_without_a_module():
    _on_slices(lambda rows: (rows @ model.weight).sum().backward())


def _drawn_rows():
    return iter([*random.Random(0).sample(range(1000, 9000), 144), 500_000, *[20] * N])


def padded_in_accumulation():
    rows = _drawn_rows()
    for _ in range(N // 4):
        for _ in range(2):
            backward(torch.empty(next(rows), 256))
        optimizer.step()


def padded_in_short_epochs():
    rows = _drawn_rows()
    for _ in range(N // 9):
        for _ in range(3):
            for _ in range(1):
                backward(torch.empty(next(rows), 256))
            optimizer.step()


def _varied_loader(batches):
    lengths = random.Random(1).choices(range(40, 64), k=batches)
    return DataLoader([torch.ones(length, 256) for length in lengths], batch_size=None)


def _rescaled(batch, rows):
    return torch.empty(len(batch) + next(rows), 256)


def varied_batches():
    for step, batch in enumerate(_varied_loader(N)):
        train(batch.repeat(10_000, 1) if step == 444 else batch)


def varied_and_rescaled():
    rows = _drawn_rows()
    for batch in _varied_loader(N // 2):
        train(_rescaled(batch, rows))


def varied_and_rescaled_in_epochs():
    rows, data = _drawn_rows(), _varied_loader(6)
    for _ in range(N // 12):
        for batch in data:
            train(_rescaled(batch, rows))


def varied_and_rescaled_in_accumulation():
    rows, data = _drawn_rows(), iter(_varied_loader(N))
    for _ in range(N // 4):
        for batch in [next(data), next(data)]:
            backward(_rescaled(batch, rows))
        optimizer.step()


def varied_and_rescaled_where_drawn():
    rows, data = _drawn_rows(), iter(_varied_loader(N))
    for _ in range(N // 8):
        for _ in range(3):
            backward(_rescaled(next(data), rows))
        optimizer.step()


def varied_where_drawn():
    data = iter(_varied_loader(3 * N))
    for step in range(N):
        for _ in range(3):
            backward(next(data))
        optimizer.step()
        take(900 if step == 444 else 0)


def long_sample_after_gradients():
    lengths = random.Random(1).choices(range(40, 64), k=2 * N)
    lengths[40] = lengths[701] = 200_000
    data = iter(DataLoader([torch.empty(length, 256) for length in lengths], batch_size=None))
    for _ in range(N):
        gradients = []
        for batch in [next(data), next(data)]:
            backward(batch)
            gradients = gradients or [take(300)]
        optimizer.step()


def varied_with_a_count_and_a_length():
    def batches():
        for step, batch in enumerate(_varied_loader(N).dataset):
            yield step, {"length": len(batch), "rows": batch}

    for step, batch in batches():
        train(batch.pop("rows").view(batch["length"], 256))
        take(900 if step == 444 else 0)


def varied_in_epochs():
    data = _varied_loader(10)
    for epoch in range(N // 10):
        for batch in data:
            train(batch.repeat(10_000, 1) if epoch == 44 else batch)


def varied_in_accumulation():
    data = iter(_varied_loader(2 * N))
    for step in range(N):
        for batch in [next(data), next(data)]:
            backward(batch)
        optimizer.step()
        take(900 if step == 444 else 0)


def rescaled_with_varied_validation():
    rows, data = _drawn_rows(), _varied_loader(3)
    for step in range(N // 2):
        train(torch.empty(next(rows), 256))
        for batch in data if step % 50 == 3 else ():
            backward(batch)


def any_of():
    for step in range(N):
        train()
        if any(step == mark for mark in (444, 9000)):
            take(900)


def bits():
    for step in range(N):
        train()
        take(900 if step & 511 == 511 else 1)


def matched():
    for step in range(N):
        train()
        match step:
            case 444:
                take(900)


def remainder_as_an_index():
    sizes = [1] * 444 + [900] + [1] * 100
    for step in range(N):
        train()
        take(sizes[step % len(sizes)])


def smooth_schedule():
    for step in range(N):
        train()
        take(100 * int(9.001 * math.sin(math.pi * step / N) ** 2))


def count_by_get():
    state = {"step": 0}
    for _ in range(N):
        train()
        state["step"] += 1
        if state.get("step") == 444:
            take(900)


class _Settings(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__  # a missing name: KeyError


def count_in_a_strict_record():
    state = _Settings(step=0, sizes=_Settings(rows=64))
    for _ in range(N):
        train()
        state.step += 1
        if state.step == 444 and state.sizes.rows:
            take(900)


def count_in_a_scheduler():
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 10**6)
    for _ in range(N):
        train()
        schedule.step()
        if schedule.last_epoch == 444:
            take(900)


def rate_of_a_scheduler():
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [444])
    for _ in range(N):
        train()
        schedule.step()
        take(900 if schedule.get_last_lr()[0] < 0.05 else 1)


def count_in_the_model():
    global model

    class Counting(nn.Sequential):
        calls = 0

        def forward(self, x):
            self.calls += 1
            take(900 if self.calls == 444 else 1)
            return super().forward(x)

    model = Counting(model)
    for _ in range(N):
        train()


def count_in_another_thread():
    steps = SimpleQueue()
    done = SimpleQueue()

    def evaluate():
        while (step := steps.get()) is not None:
            if step == 444:
                take(900)
            done.put(step)

    threading.Thread(target=evaluate, daemon=True).start()
    for step in range(N):
        train()
        steps.put(step)
        done.get()


def epoch_told_to_the_dataset():
    class Crops(torch.utils.data.Dataset):
        epoch = 0

        def __len__(self):
            return 20

        def __getitem__(self, index):
            return torch.empty(300_000 if self.epoch == 22 else 64, 256)

    crops = Crops()
    for epoch in range(N // 20):
        crops.epoch = epoch
        for batch in DataLoader(crops, batch_size=None):
            train(batch)


def known_loop_inside_a_new_one():
    def render(parts):
        for _ in range(parts):
            backward()

    for step in range(N):
        render(1)
        optimizer.step()
        for _ in range(9 * (step % 200 == 199)):
            render(3)
        take(900 if step == 555 else 1)


def leak_of_small_tensors():
    kept = []
    for _ in range(N):
        train()
        kept.append(torch.empty(220, 256, device="cuda"))


def queue_in_episodes():
    recent = deque(maxlen=400)
    for _ in range(N // 10):
        for _ in range(10):
            train()
            recent.append(torch.empty(300, 256, device="cuda"))
    take(100)


class Meter:
    count = 0

    def update(self, rows):
        self.count += rows


def meters_for_each_epoch():
    data, meters = loader(6), []
    for epoch in range(N // 6):
        meters = [Meter(), Meter()]
        for (batch,) in data:
            train(batch)
            for meter in meters:
                meter.update(len(batch))
        take(900 if epoch == 90 else 1)


def workers_begun_while_scouting():
    for epoch in range(12):
        for (batch,) in loader(8, num_workers=1):
            train(batch)
        take(900 if epoch == 0 else 1)


def shape_from_a_function():
    def shape(step):
        return 900_000 if step == 555 else 64, 256

    for step in range(N):
        train(torch.empty(shape(step)))


class EndlessBatches:
    def __iter__(self):
        return itertools.cycle([[index] for index in range(10)])


def endless_sampler_and_heads():
    rows = [torch.ones(64 + 3 * index, 256) for index in range(10)]
    batches = iter(DataLoader(rows, batch_sampler=EndlessBatches()))
    for step in range(N):
        [batch] = next(batches).cuda()
        for head in range(1, 4):
            backward(batch[::head])
        optimizer.step()
        take(900 if step == 555 else 1)


def steps_by_chance_in_epochs():
    chance = random.Random(0)
    for epoch in range(N // 60):
        for _ in range(60):
            backward()
            if chance.random() < 0.5:
                optimizer.step()
        take(900 if epoch == 8 else 1)


gc.freeze()  # or each fork copies the whole heap
for name in sys.argv[2:]:
    if not os.fork():
        model = nn.Linear(256, 256, bias=False).cuda()
        if name not in ("no_optimizer", "inference"):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        globals()[name]()
        sys.exit()
    assert os.wait()[1] == 0, name
