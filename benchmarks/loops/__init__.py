"""Training loops as users write them. They share no code with shiftune's trainer. `stock.py` searches one.

Each reads the files that `functions.py` has put in the folder that LOOP_DATA names.
"""
