# For a full search with pretrained backbones, keep only `name` and `data`.
name: cells
data: {source: old_microscope, target: new_microscope}
model: {backbone: tiny}
train: {steps: 40, batch_size: 4}
search: {trials: 2, baselines: 1}
