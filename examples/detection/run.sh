#!/bin/sh -e
# From pictures with boxes to COCO results. Leave out --trials and --steps for a full search.
python make_data.py
shiftune init day night --name fruit --trials 2 --steps 60 -o spec.yaml
shiftune search spec.yaml
shiftune pull fruit -o model
shiftune predict model night -o predictions.json
shiftune evaluate model night_answers
