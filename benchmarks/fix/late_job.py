"""Trains a head for 5,000 steps, and then the whole network, which takes far more memory."""

import torch
import torchvision

BATCH_SIZE, IMAGE_SIZE, LEARNING_RATE = 96, 224, 1e-3

model = torchvision.models.resnet50().cuda().requires_grad_(False)
model.fc.requires_grad_(True)
optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
for step in range(50_000):
    images = torch.empty(BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE, device="cuda")
    if step < 5000:
        loss = model(images).mean()
    else:
        loss = model.requires_grad_(True)(images).logsumexp(1).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
