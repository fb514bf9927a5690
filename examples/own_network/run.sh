#!/bin/sh -e
# Your own network in a search, and the searched settings in your own loop.
python ../photos/make_data.py
shiftune init old_camera new_camera --factory my_net:build --name own --trials 3 --steps 80 -o spec.yaml
shiftune search spec.yaml
shiftune pull own -o model
shiftune predict model new_camera --allow-factory my_net:build -o predictions.csv
# Trial 0 is DANN as published. Search with `method: dann` to have the winner be one too.
shiftune best own --trial 0 -o dann.yaml
python own_loop.py dann.yaml
