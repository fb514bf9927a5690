"""The learner of masks and boxes, which trains a decoder on crops of scenes."""
