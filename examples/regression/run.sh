#!/bin/sh -e
# From two CSV files to a registered model. Leave out --trials and --steps for a full search.
python make_data.py
shiftune init mild_year.csv cold_year.csv --name energy --trials 8 --steps 100 -o spec.yaml
shiftune search spec.yaml
shiftune pull energy -o model
shiftune predict model cold_year.csv -o predictions.csv
shiftune promote energy --alias champion
