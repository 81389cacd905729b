# The Falkon tables in docs/performance.md. It needs PyTorch and KeOps. Generated points are float32 and standard normal.
version: 1
task: falkon
data:
  - {name: gaussian, label: dmmv, operation: dmmv, rows: 1048576, n_components: 16384, features: [28, 128]}
methods:
  - {name: cupymix}
  - {name: cupymix, label: sm80 loop, mainloop: sm80}
  - {name: torch, compile: true}
baseline: torch
repeats: 3
---
version: 1
task: falkon
data:
  - {name: gaussian, label: dmmv features=3, operation: dmmv, rows: 1048576, n_components: 16384, features: 3}
methods:
  - {name: cupymix}
  - {name: keops}
baseline: keops
---
# 16384 rows of each fit are held out.
version: 1
task: falkon
data:
  - {name: gaussian, label: fit 2^20 x 28, operation: ridge, rows: 1064960, n_components: 16384, features: 28}
methods:
  - {name: cupymix}
  - {name: cupymix, label: width and penalty chosen, choose: true}
  - {name: torch, compile: true}
baseline: torch
repeats: 1
---
version: 1
task: falkon
data:
  - {name: gaussian, label: fit, operation: ridge, rows: [1016384, 10016384], n_components: 4096, features: 28}
methods:
  - {name: cupymix, label: resident}
  - {name: cupymix, label: streamed in 1 GB, on_host: true, max_gpu_mem: 1e9}
repeats: 1
---
# To convergence, in float64. Any tables with a target and with two classes will do.
version: 1
task: falkon
data:
  - {file: $CUPYMIX_TEST_DATA/diamonds.npz, operation: ridge, standardize: true, n_components: 1000, optional: true}
  - {file: $CUPYMIX_TEST_DATA/shuttle.npz, operation: logistic, standardize: true, n_components: 500, optional: true}
methods:
  - {name: cupymix, on_host: true, tol: null, max_iter: 500}
  - {name: sklearn.Nystroem}
baseline: sklearn.Nystroem
repeats: 1
