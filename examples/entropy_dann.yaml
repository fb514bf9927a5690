# From the top of the checkout: `shiftune demo` writes this data, and then
# `shiftune search examples/entropy_dann.yaml` searches the method.
name: entropy-dann
data:
  source: ../.shiftune/demo/printed.npz
  target: ../.shiftune/demo/handwritten.npz
  audit: ../.shiftune/demo/handwritten.npz
code: [entropy_dann.py]
method: entropy_dann
model:
  image_size: 16
train:
  steps: 600
search:
  trials: 8
  baselines: 3
