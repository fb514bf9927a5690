#!/bin/sh -e
# From pictures with boxes to COCO results.
python make_data.py
python detect.py
