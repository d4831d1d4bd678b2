"""Fits a line, with the data split among a step's tasks, and saves the model."""

import os

import torch
from torch import distributed, nn

on_gpu = torch.cuda.is_available()
gpu = int(os.environ["LOCAL_RANK"]) % max(torch.cuda.device_count(), 1)
device = torch.device("cuda", gpu) if on_gpu else torch.device("cpu")
distributed.init_process_group("nccl" if on_gpu else "gloo")

torch.manual_seed(distributed.get_rank())
line = nn.Linear(1, 1).to(device)
model = nn.parallel.DistributedDataParallel(line)
optimiser = torch.optim.SGD(model.parameters(), lr=0.2)
for _ in range(50):
    x = torch.randn(256, 1, device=device)
    optimiser.zero_grad()
    nn.functional.mse_loss(model(x), 3 * x + 2).backward()
    optimiser.step()

if distributed.get_rank() == 0:
    torch.save(line.state_dict(), "model.pt")
    print(f"{distributed.get_world_size()} tasks: y = {line.weight.item():.2f} x "
          f"+ {line.bias.item():.2f}")
distributed.barrier()
