"""Selecting the nodes of a graph that tolerate reduced precision, and replacing them."""

from onnx import GraphProto, NodeProto

# A weight with at most this many rows or columns reads coordinates or computes the division map.
_MAX_NARROW_SIZE = 8


def find_reducible_matmuls(graph: GraphProto) -> list[NodeProto]:
    """Return the MatMul nodes that have no narrow weight and do not feed a neighbor search."""
    narrow_weights = {
        tensor.name
        for tensor in graph.initializer
        if tensor.dims and min(tensor.dims) <= _MAX_NARROW_SIZE
    }
    # A rounding error before a nearest-neighbor search changes the neighbors.
    topk_ancestors: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type == "TopK" or topk_ancestors.intersection(node.output):
            topk_ancestors.update(node.input)
    return [
        node
        for node in graph.node
        if node.op_type == "MatMul"
        and node.output[0] not in topk_ancestors
        and narrow_weights.isdisjoint(node.input)
    ]


def replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    """Set the nodes of `graph`, and delete unused initializers and the outdated value types."""
    used_names = {name for node in nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used_names:
            del graph.initializer[index]
    graph.ClearField("value_info")
    graph.ClearField("node")
    graph.node.extend(nodes)
