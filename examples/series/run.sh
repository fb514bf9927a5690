#!/bin/sh -e
# From two long tables to a registered model. Leave out --trials and --steps for a full search.
python make_data.py
shiftune init old_machine.csv new_machine.csv --name machines --window 64 --group-column run --time-column ms \
    --trials 4 --steps 100 -o spec.yaml
shiftune search spec.yaml
shiftune pull machines -o model
shiftune predict model new_machine.csv -o predictions.csv
shiftune promote machines --alias champion
