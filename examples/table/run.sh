#!/bin/sh -e
# From two CSV files to a registered model. Leave out --trials and --steps for a full search.
python make_data.py
shiftune init old_plant.csv new_plant.csv --name pumps --trials 4 --steps 150 -o spec.yaml
shiftune search spec.yaml
shiftune best pumps -o best.yaml
shiftune train best.yaml --steps 300 -o model
shiftune predict model new_plant.csv -o predictions.csv
shiftune promote pumps --model model --alias champion
