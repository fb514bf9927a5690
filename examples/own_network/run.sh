#!/bin/sh -e
# Your own network in a search, and the searched settings in your own loop.
python ../photos/make_data.py
shiftune init old_camera new_camera --factory my_net:build --name own --trials 3 --steps 80 -o spec.yaml
# The loop below is DANN's. Trials this short end before a discriminator gets going, and would be stopped as stalled.
cat >> spec.yaml <<END
  stopping: {enabled: false}
method: dann
END
shiftune search spec.yaml
shiftune pull own -o model
shiftune predict model new_camera --allow-factory my_net:build -o predictions.csv
shiftune best own -o dann.yaml
python own_loop.py dann.yaml
