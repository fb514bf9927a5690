name: loop
function: my_training:train
model:
  factory: my_training:MyNet   # optional: lets shiftune predict, export and serve
search:
  trials: 4                    # leave these two out for a full search
  baselines: 1
  space:
    lr: {low: 0.001, high: 0.02, log: true}
    dropout: {choices: [0, 0.3]}
