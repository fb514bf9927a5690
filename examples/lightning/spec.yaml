name: lightning
function: lit_training:train
model:
  factory: lit_training:Parts   # optional: lets shiftune predict, export and serve
search:
  trials: 2                     # leave these two out for a full search
  baselines: 1
  space:
    lr: {low: 0.001, high: 0.02, log: true}
