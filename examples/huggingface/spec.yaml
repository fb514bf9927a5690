name: moods
function: hf_training:train
search:
  trials: 2      # leave these two out for a full search
  baselines: 1
  space:
    lr: {low: 0.00005, high: 0.0003, log: true}
