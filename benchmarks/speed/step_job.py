"""Trains one of several models, and prints its median step in CPU seconds and its peak in bytes."""

import statistics
import sys
import time

import torch
from torch import nn
from torch.nn.functional import cross_entropy

WARM_UP = 6  # steps that fill caches


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config()).cuda()

    def loss():
        tokens = torch.randint(50257, (8, 1024)).cuda()
        return model(tokens, labels=tokens).loss

    return model, loss, 20


def resnet50():
    from torchvision.models import resnet50

    model, images = resnet50().cuda(), torch.zeros(64, 3, 224, 224)
    return model, lambda: cross_entropy(model(images.cuda()), _labels(64)), 20


def small_transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    model = nn.TransformerEncoder(layer, 24).cuda()
    return model, lambda: model(torch.randn(4, 32, 64).cuda()).square().mean(), 20


class Recurrent(nn.Module):
    """Gates written out by hand, in the script's own code, which is followed line by line."""

    def __init__(self):
        super().__init__()
        self.gates, self.head = nn.Linear(64, 128), nn.Linear(32, 10)

    def forward(self, sequence):
        hidden = cell = sequence.new_zeros(sequence.shape[1], 32)
        for item in sequence:
            keep, add, new, show = self.gates(torch.cat([item, hidden], 1)).chunk(4, 1)
            cell = keep.sigmoid() * cell + add.sigmoid() * new.tanh()
            hidden = show.sigmoid() * cell.tanh() * 0.99
        return self.head(hidden)


def recurrent():
    model = Recurrent().cuda()
    return model, lambda: cross_entropy(model(torch.randn(100, 16, 32).cuda()), _labels(16)), 20


def perceptron():
    layers = [nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10)]
    model = nn.Sequential(*layers).cuda()
    return model, lambda: cross_entropy(model(torch.randn(32, 64).cuda()), _labels(32)), 500


def _labels(count):
    return torch.randint(10, (count,)).cuda()


MODELS = [gpt2, resnet50, small_transformer, recurrent, perceptron]


def main():
    model, loss_of_batch, steps = {each.__name__: each for each in MODELS}[sys.argv[1]]()
    optimizer, times = torch.optim.AdamW(model.parameters()), []
    for _ in range(WARM_UP + steps):
        began = time.process_time()
        loss = loss_of_batch()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        times.append(time.process_time() - began)
    print(statistics.median(times[WARM_UP:]), torch.cuda.max_memory_allocated())


if __name__ == "__main__":
    main()
