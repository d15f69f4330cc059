"""The teacher and the divider, each one class for all sizes.

Each trains as a classifier (`forward`) and serves through `compute_outputs`, which computes only
what its outputs need. In evaluation mode it folds batch norm and merges linear layers with plain
arithmetic on the weights, which export evaluates once.

The attributes that hold layers are tensor names in stored weights, so they cannot be renamed.
"""
