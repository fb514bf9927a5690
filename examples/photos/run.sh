#!/bin/sh -e
# From photo folders to ONNX. Leave out --trials and --steps for a full search.
python make_data.py
shiftune init old_camera new_camera --name parts --trials 3 --steps 60 -o spec.yaml
shiftune search spec.yaml
shiftune pull parts -o model
shiftune predict model new_camera -o predictions.csv
shiftune export model -o model.onnx
