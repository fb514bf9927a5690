#!/bin/sh -e
# A LightningModule in a search. It needs the extra `lightning`.
python ../photos/make_data.py
shiftune search spec.yaml
shiftune pull lightning -o model
shiftune predict model new_camera --allow-factory lit_training:Parts -o predictions.csv
