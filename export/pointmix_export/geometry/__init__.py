"""The runtime's geometry in torch, for any device and for export in standard ONNX operators.

It follows the rules of `pointmix_runtime.kernels`, in float32 and without data-dependent shapes:
where a kernel removes points, a mask marks them. Coordinates are planar, (B, 3, N).
"""
