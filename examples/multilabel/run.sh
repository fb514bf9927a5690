#!/bin/sh -e
# A pump may have several faults, or none. The script searches in its own process, and saves a model folder.
python find_faults.py
shiftune predict model new_plant.csv -o predictions.csv --probabilities
