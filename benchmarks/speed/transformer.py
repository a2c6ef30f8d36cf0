"""Trains and evaluates a GPT of 124M weights. The argument `compile` compiles it."""

import sys

import torch
from torch import nn
from torch.nn import functional

WORDS, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 50304, 768, 12, 12, 8, 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.into_heads = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.mix = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        heads = self.into_heads(x).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return x + self.mix(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))

    def forward(self, tokens, targets):
        scores = functional.linear(self.blocks(self.words(tokens)), self.words.weight)
        return functional.cross_entropy(scores.flatten(0, 1), targets.flatten())


def loss_of_a_batch():
    tokens, targets = torch.randint(WORDS, (2, BATCH, LENGTH)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        return model(tokens, targets)


model = Model().cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
if sys.argv[1:] == ["compile"]:
    model = torch.compile(model)
for step in range(10_000):
    if step % 1000 == 0:
        with torch.no_grad():
            print(step, sum(loss_of_a_batch().item() for _ in range(20)))
    for _ in range(8):
        loss_of_a_batch().backward()
    optimizer.step()
    optimizer.zero_grad()
