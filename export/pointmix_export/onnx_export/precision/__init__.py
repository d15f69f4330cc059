"""Converting an fp32 graph to fp16 or int8, in a form that every ONNX engine reads.

Only the large matrix products lose precision. Coordinates, distances and all that feeds them,
layer norms, softmaxes and the division map stay in fp32, as do the inputs and the outputs.
"""
