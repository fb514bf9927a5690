#!/bin/sh -e
# From reviews to a registered model. Leave out --trials and --steps for a full search.
python make_data.py
shiftune init books.csv kitchen.jsonl --name reviews --trials 6 --steps 100 -o spec.yaml
shiftune search spec.yaml
shiftune pull reviews -o model
shiftune predict model kitchen.jsonl -o predictions.csv
shiftune promote reviews --alias champion
