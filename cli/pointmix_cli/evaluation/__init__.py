"""The implementation of `pointmix evaluate`: train and score a classifier with each recipe."""
