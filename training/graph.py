"""Writes the network that the embedder and the reader share. It has no weights: each brings its own."""

from onnx import TensorProto, helper

from tiered_memory.models import encoder

HEADS, EPSILON, FUSED = 12, 1e-12, "com.microsoft"
_SIZES = {
    "attend": (encoder.WIDTH, 3 * encoder.WIDTH),
    "merge": (encoder.WIDTH, encoder.WIDTH),
    "widen": (encoder.WIDTH, 4 * encoder.WIDTH),
    "narrow": (4 * encoder.WIDTH, encoder.WIDTH),
}


def main():
    nodes, weights = [], []

    def node(kind, *inputs, outputs=1, **options):
        names = [f"value{len(nodes)}.{number}" for number in range(outputs)]
        nodes.append(helper.make_node(kind, inputs, names, **options))
        return names if outputs > 1 else names[0]

    def weight(name, *shape, kind=TensorProto.FLOAT):
        weights.append(TensorProto(name=name, dims=shape, data_type=kind, data_location=TensorProto.EXTERNAL))
        weights[-1].external_data.add(key="location", value="given when it is loaded")
        return name

    def dense(layer, part, x):
        name, (rows, columns) = f"{layer}.{part}", _SIZES[part]
        matrix = weight(f"{name}.weight", rows, columns, kind=TensorProto.INT8)
        scale, bias = (weight(f"{name}.{each}", columns) for each in ("scale", "bias"))
        return node("DynamicQuantizeMatMul", x, matrix, scale, "", bias, domain=FUSED)

    def norm(name, x):
        gain, bias = (weight(f"{name}.{each}", encoder.WIDTH) for each in ("weight", "bias"))
        return node("LayerNormalization", x, gain, bias, epsilon=EPSILON)

    states = [norm("norm", "tokens")]
    for layer in range(encoder.LAYERS):
        parts = node("Split", dense(layer, "attend", states[-1]), axis=-1, num_outputs=3, outputs=3)
        attended = node("MultiHeadAttention", *parts, num_heads=HEADS, domain=FUSED)
        x = norm(f"{layer}.attended", node("Add", states[-1], dense(layer, "merge", attended)))
        damped = node("Mul", x, weight(f"{layer}.damping", encoder.WIDTH))
        inner = node("Gelu", dense(layer, "widen", damped), domain=FUSED)
        states.append(norm(f"{layer}.done", node("Add", x, dense(layer, "narrow", inner))))

    def tensor(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "length", encoder.WIDTH])

    outputs = [tensor(states[encoder.LAYERS // 2]), tensor(states[-1])]
    graph = helper.make_graph(nodes, "encoder", [tensor("tokens")], outputs, weights)
    sets = [helper.make_opsetid("", 18), helper.make_opsetid(FUSED, 1)]
    encoder.GRAPH.write_bytes(helper.make_model(graph, opset_imports=sets, ir_version=9).SerializeToString())


if __name__ == "__main__":
    main()
