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
