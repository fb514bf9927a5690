#!/bin/sh -e
# Your own network in a search.
python ../photos/make_data.py
shiftune init old_camera new_camera --factory my_net:build --name own --trials 3 --steps 80 -o spec.yaml
shiftune search spec.yaml
shiftune pull own -o model
shiftune predict model new_camera --allow-factory my_net:build -o predictions.csv
