# Forward and backward passes beside PyTorch's. Read the batch of 256 in the column "from idle".
version: 1
task: training
data:
  - {name: step, loss: cdist, rows: 16384, features: [128, 3]}
  - {name: step, loss: cdist, rows: 4096, features: 512}
  - {name: step, loss: cdist_in_itself, rows: 256, features: 128}
  - {name: step, loss: chamfer, clouds: 32, rows: 2048, features: 3}
  - {name: step, loss: chamfer, clouds: 8, rows: 16384, features: 3}
  - {name: step, loss: dgcnn, clouds: 32, rows: 1024, features: 3}
methods:
  - {name: cupymix}
  - {name: torch}
baseline: torch
repeats: 11
