"""The shapes of network. Each module here has:

- `ports(model)`: the inputs and the outputs, as two lists of `Port`;
- `nodes(model)`: the ONNX nodes, and the constants that they need beside the model's tensors;
- `evaluate(model, *inputs)`: the outputs by the plain integer reference, which defines the network.
"""
