"""Trains a small network, with the data split among a step's tasks. The argument is a new file."""

import hashlib
import os
import sys
import time

import torch
from torch import distributed, nn

STEPS, BATCH = 300, 128

rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
torch.set_num_threads(1)
distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=size)
torch.manual_seed(0)
truth = torch.randn(64, 10)
model = nn.parallel.DistributedDataParallel(nn.Sequential(
    nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
torch.manual_seed(1 + rank)

losses = []
for step in range(STEPS):
    # The first step pages in the libraries' code, so it counts as loading.
    if step == 1:
        distributed.barrier()
        start = time.monotonic()
    inputs = torch.randn(BATCH, 64)
    loss = nn.functional.cross_entropy(model(inputs), (inputs @ truth).argmax(1))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())
seconds = time.monotonic() - start

assert losses[-1] < losses[0] / 2, "the network did not learn"
if rank == 0:
    weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
    print(f"Loop time of {seconds}\nresult {losses[-1]!r} {hashlib.sha256(weights).hexdigest()}")
distributed.barrier()
