#!/bin/sh -e
# From pictures with masks to a folder of masks. Leave out --trials and --steps for a full search.
python make_data.py
shiftune init old_microscope new_microscope --name cells --trials 2 --steps 40 -o spec.yaml
shiftune search spec.yaml
shiftune pull cells -o model
shiftune predict model new_microscope -o predicted
shiftune evaluate model answers
