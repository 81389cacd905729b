# Real data that ships with scikit-learn, as it is and moved away from the origin.
version: 1
task: distances
device: auto
seed: 0
data:
  - {name: wine, label: wine, dtype: float32, shift: [0, 1000]}
  - {name: breast_cancer, label: breast cancer, dtype: float32, shift: [0, 1000]}
  - {name: digits, label: digits, dtype: float32, shift: [0, 1000]}
methods:
  - {name: cdist}
  - {name: formula, label: float32 formula}
baseline: float32 formula
repeats: 5
---
# Each row's ten nearest. "wrong" is the share of rows that get a neighbour which is not among them.
version: 1
task: neighbors
device: auto
seed: 0
data:
  - {name: breast_cancer, label: breast cancer, dtype: float32, shift: [0, 1000], k: 10}
  - {name: digits, label: digits, dtype: float32, shift: [0, 1000], k: 10}
methods:
  - {name: knn}
  - {name: formula, label: float32 formula}
baseline: float32 formula
repeats: 5
