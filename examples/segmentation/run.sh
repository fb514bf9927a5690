#!/bin/sh -e
# From pictures with masks to a folder of masks.
python make_data.py
shiftune search spec.yaml
shiftune pull cells -o model
shiftune predict model new_microscope -o predicted
