#!/bin/sh -e
# Your own training loop in a search, and then in production.
python ../photos/make_data.py
shiftune search spec.yaml
shiftune pull loop -o model
shiftune predict model new_camera --allow-factory my_training:MyNet -o predictions.csv
shiftune best loop -o best.yaml
python production.py
