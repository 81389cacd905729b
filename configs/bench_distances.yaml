# The table in docs/performance.md. It needs PyTorch and about 8 GB of GPU memory.
# Cases are 16384 x 16384, float32 and standard normal unless they say otherwise.
version: 1
task: distances
data:
  - {name: gaussian, label: gaussian, rows: 16384, features: [3, 32]}
  - {name: gaussian, label: 262144 x 1024 x 128, rows: 262144, y_rows: 1024, features: 128}
  - {name: gaussian, label: 15001 x 17003 x 100, rows: 15001, y_rows: 17003, features: 100}
  # Any uint8 SIFT descriptors, 128 to a row, will do.
  - {file: $CUPYMIX_TEST_DATA/sift_photos.npz, label: SIFT in itself, rows: 16384, optional: true}
  - {name: blobs, label: blobs, rows: 16384, features: 128, centers: [100, 10]}
  - {name: gaussian, label: float64, rows: 16384, features: 128, dtype: float64}
  - {name: gaussian, label: 1024 x 1024 x 128, rows: 1024, features: 128}
methods:
  - {name: cdist}
  - {name: torch.cdist}
baseline: torch.cdist
repeats: 25
---
version: 1
task: distances
data:
  - {name: gaussian, label: gaussian features=128, rows: 16384, features: 128}
methods:
  - {name: cdist}
  - {name: cdist, mainloop: sm80}
  - {name: cdist, repair_all: true}
  - {name: torch.cdist}
baseline: torch.cdist
repeats: 25
---
version: 1
task: distances
data:
  - {name: gaussian, label: gaussian features=768, rows: 16384, features: 768}
methods:
  - {name: cdist}
  - {name: cdist, rtol: 1e-3}
  - {name: torch.cdist}
baseline: torch.cdist
repeats: 25
---
version: 1
task: distances
data:
  - {name: blobs, label: blobs for squares, rows: 16384, features: 128, centers: [100, 10]}
methods:
  - {name: cdist, metric: sqeuclidean}
repeats: 25
---
version: 1
task: distances
data:
  - {name: gaussian, label: 8192 x 8192, rows: 8192, features: [3072, 4096, 8192]}
methods:
  - {name: cdist, metric: [euclidean, cosine]}
  - {name: torch.cdist}
  - {name: torch.cosine}
baseline: torch.cosine
repeats: 11
---
version: 1
task: distances
data:
  - {name: gaussian, label: NumPy in and out, rows: 16384, features: 128}
methods:
  - {name: cdist, on_host: true}
  - {name: torch.cdist, on_host: true, label: PyTorch with copies}
baseline: PyTorch with copies
repeats: 5
---
version: 1
task: distances
data:
  - {name: blobs, label: far blobs, rows: 16384, features: 128, spread: 100, y: separate}
  - {name: blobs, label: 100 far blobs, rows: 16384, features: 128, centers: 100, spread: 100, y: separate}
  - {file: $CUPYMIX_TEST_DATA/coffee_rgb.npz, label: patches, patches: 600, rows: 16384, y: separate, dtype: float32, optional: true}
  - {file: $CUPYMIX_TEST_DATA/breast_cancer.npz, label: cancer, grow: jitter, rows: 16384, y: separate, dtype: float32, optional: true}
  - {file: $CUPYMIX_TEST_DATA/minilm_sentences.npz, label: repeated embeddings, grow: jitter, repeated: 0.05, rows: 16384, y: self, dtype: float32, optional: true}
methods:
  - {name: cdist}
  - {name: torch.cdist}
baseline: torch.cdist
repeats: 25
---
version: 1
task: distances
device: cpu
data:
  - {name: gaussian, label: 4096 x 4096 x 128, rows: 4096, features: 128}
methods:
  - {name: cdist}
  - {name: sklearn.euclidean_distances}
baseline: sklearn.euclidean_distances
repeats: 15
