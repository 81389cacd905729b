# A fitted index of 2^20 float32 rows, beside PyTorch's inexact product in fp16. It needs about 20 GB of host memory.
version: 1
task: neighbors
data:
  - {name: gaussian, label: gaussian, rows: [1, 16, 64], y_rows: 1048576, features: [768, 128], k: 10}
  - {name: gaussian, label: many queries, rows: 8192, y_rows: 1048576, features: 768, k: 10}
  - {file: $CUPYMIX_TEST_DATA/minilm_sentences.npz, label: embeddings, grow: blend, rows: [1, 64], y_rows: 1048576, k: 10, dtype: float32, optional: true}
  - {name: blobs, label: far blobs, spread: 100, rows: [1, 64], y_rows: 1048576, features: 128, k: 10}
methods:
  - {name: NearestNeighbors, metric: [euclidean, cosine, inner_product]}
  - {name: torch.product}
baseline: torch.product
repeats: 15
---
# Time against the number of queries, across the change from codes to a sweep.
version: 1
task: neighbors
data:
  - name: gaussian
    label: by queries
    rows: [1, 2, 4, 8, 9, 16, 17, 32, 33, 64, 65, 128, 256, 512, 1024, 2048, 4096]
    y_rows: 1048576
    features: 128
    k: 10
methods:
  - {name: NearestNeighbors}
  - {name: torch.product}
baseline: torch.product
repeats: 15
---
# A timed call of `add` is 256 additions of the 1024 rows, in which the index grows by a quarter and so moves once.
version: 1
task: neighbors
data:
  - {name: gaussian, label: adding, rows: 1024, y_rows: 1048576, features: 128, k: 10}
methods:
  - {name: NearestNeighbors.fit}
  - {name: NearestNeighbors.add, times: 256}
baseline: NearestNeighbors.fit
repeats: 5
