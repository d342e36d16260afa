"""Times single ONNX ops at realistic sizes, beside ONNX Runtime. Both take and give float32.

python -m tools.benchmarks.single_ops [NAME...]
"""

import argparse
import re
import sys
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import qnnkit
from tools.benchmarks.timing import heading, median_milliseconds, onnxruntime_session

TOKENS, IMAGE, SCORES = "x[1,384,768]", "x[1,64,56,56]", "x[12,384,384]"

# An operand's first letter says what it is: x, an input; p, a positive input; b, a boolean input; w, a constant;
# iN, an input of indices below N. Anything else is a constant in ONNX's own notation.
CASES = {
    **{op: f"{op}({TOKENS})" for op in ("Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Sin", "Atan", "Softplus")},
    **{op: f"{op}({TOKENS})" for op in ("Mish", "Elu", "HardSwish", "LeakyRelu", "Abs", "Floor", "Round", "Sign")},
    **{op: f"{op}(p[1,384,768])" for op in ("Log", "Sqrt", "Reciprocal")},
    **{op: f"{op}({TOKENS}, p[1,384,768])" for op in ("Add", "Mul", "Div", "Max", "Less")},
    "Add of a bias": f"Add({TOKENS}, w[768])",
    "Mul by channel": f"Mul({IMAGE}, x[1,64,1,1])",
    "Mod": f"Mod<fmod=1>({TOKENS}, p[1,384,768])",
    "Pow": "Pow(p[1,384,768], x[1,384,768])",
    "Pow of a constant": "Pow(p[1,384,768], float {2.2})",
    "Where": f"Where(b[1,384,768], {TOKENS}, {TOKENS})",
    "Cast": f"Cast<to=6>({TOKENS})",
    "Softmax": f"Softmax({SCORES})",
    "Softmax over channels": f"Softmax<axis=1>({IMAGE})",
    "LogSoftmax": "LogSoftmax(x[16,32000])",
    "LayerNormalization": f"LayerNormalization({TOKENS}, w[768], w[768])",
    "InstanceNormalization": f"InstanceNormalization({IMAGE}, w[64], w[64])",
    "ReduceMean": f"ReduceMean({TOKENS}, int64[1] {{2}})",
    "ReduceSum over tokens": f"ReduceSum({TOKENS}, int64[1] {{1}})",
    "ReduceMax": f"ReduceMax({SCORES}, int64[1] {{2}})",
    "ArgMax": "ArgMax<axis=1>(x[16,32000])",
    "TopK": "TopK(x[16,32000], int64[1] {50})",
    "CumSum": f"CumSum({TOKENS}, int64 {{1}})",
    "Transpose": "Transpose<perm=[0,2,1,3]>(x[1,384,12,64])",
    "Transpose of matrices": f"Transpose<perm=[0,2,1]>({TOKENS})",
    "Concat": f"Concat<axis=1>({IMAGE}, {IMAGE})",
    "Slice": f"Slice({TOKENS}, int64[1] {{0}}, int64[1] {{384}}, int64[1] {{2}})",
    "Pad": f"Pad({IMAGE}, int64[8] {{0,0,1,1,0,0,1,1}})",
    "Tile": "Tile(x[1,384,64], int64[3] {1,1,12})",
    "Gather": "Gather(w[30000,768], i30000[1,384])",
    "GatherElements": f"GatherElements<axis=2>({SCORES}, i384[12,384,384])",
    "GatherND": f"GatherND({TOKENS.replace('1,', '')}, i384[50000,2])",
    "ScatterElements": f"ScatterElements<axis=2>({TOKENS}, i768[1,384,256], x[1,384,256])",
    "ScatterElements that adds": 'ScatterElements<reduction="add">(x[2000,64], i2000[10000,64], x[10000,64])',
    "ScatterND": "ScatterND(x[384,768], i384[50000,2], x[50000])",
    "ScatterND of rows": "ScatterND(x[384,768], i384[128,1], x[128,768])",
    "MatMul": f"MatMul({TOKENS}, w[768,768])",
    "MatMul of one row": "MatMul(x[1,768], w[768,3072])",
    "MatMul of one column": "MatMul(x[4096,768], w[768,1])",
    "MatMul of inputs": "MatMul(x[12,384,64], x[12,64,384])",
    "Conv": f"Conv<pads=[1,1,1,1]>({IMAGE}, w[64,64,3,3])",
    "Conv, depthwise": f"Conv<pads=[1,1,1,1],group=64>({IMAGE}, w[64,1,3,3])",
    "Conv of a picture": "Conv<pads=[1,1,1,1],strides=[2,2]>(x[1,3,224,224], w[32,3,3,3])",
    "ConvTranspose": f"ConvTranspose<strides=[2,2]>({IMAGE}, w[64,32,2,2])",
    "MaxPool": "MaxPool<kernel_shape=[3,3],strides=[2,2],pads=[1,1,1,1]>(x[1,64,112,112])",
    "AveragePool": f"AveragePool<kernel_shape=[2,2],strides=[2,2]>({IMAGE})",
    "GlobalAveragePool": f"GlobalAveragePool({IMAGE})",
    "Resize": f'Resize<mode="linear">({IMAGE}, , float[4] {{1,1,2,2}})',
    "Resize, nearest": f"Resize({IMAGE}, , float[4] {{1,1,2,2}})",
    "DepthToSpace": f"DepthToSpace<blocksize=2>({IMAGE})",
    "GridSample": f"GridSample({IMAGE}, x[1,56,56,2])",
    "LSTM": "LSTM<hidden_size=256>(x[100,1,256], w[1,1024,256], w[1,1024,256])",
}
_OPERAND = re.compile(
    r"\b(?P<kind>[xpbw]|i(?P<limit>\d+))\[(?P<shape>[\d,]+)\]|(?P<type>(float|int64)(\[\d\])?) (?P<values>{.*?})"
)


def model_of(case: str) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """A model of that one node, and its inputs."""
    random, inputs, weights, literals = np.random.default_rng(0), {}, [], []

    def named(operand: re.Match[str]) -> str:
        name = f"operand{operand.start()}"
        if operand["type"]:
            literals.append(f"{operand['type']} {name} = {operand['values']}")
            return name
        array: NDArray[Any] = random.standard_normal([*map(int, operand["shape"].split(","))], np.float32)
        if operand["kind"] == "w":
            weights.append(onnx.numpy_helper.from_array(array / 16, name))
        elif operand["limit"]:
            inputs[name] = random.integers(int(operand["limit"]), size=array.shape)
        else:
            inputs[name] = {"x": array, "p": abs(array) + 0.1, "b": array > 0}[operand["kind"]]
        return name

    node, outputs = _OPERAND.sub(named, case), ["y", "indices"] if case.startswith("TopK") else ["y"]
    graph = f"one () => () <{', '.join(literals)}> {{ {', '.join(outputs)} = {node} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.extend(weights)
    for name, array in inputs.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
    return onnx.shape_inference.infer_shapes(model), inputs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the start of a case's name; by default, all")
    parser.add_argument("--threads", type=int, default=2, help="for both runtimes; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    arguments = parser.parse_args()
    print(heading("htp", arguments.threads))
    print(f"{'op':28}{'htp µs':>10}{'ONNX Runtime µs':>17}{'ratio':>7}")
    for name in (name for name in CASES if name.startswith(tuple(arguments.names or [""]))):
        source, inputs = model_of(CASES[name])
        session = onnxruntime_session(source.SerializeToString(), arguments.threads)
        with qnnkit.load(source, threads=arguments.threads) as model:
            runs = [partial(model.run, inputs), partial(session.run, None, inputs)]
            ours, theirs = median_milliseconds(runs, 0.03 * arguments.rounds, arguments.rounds)
        print(f"{name:28}{1000 * ours:10.0f}{1000 * theirs:17.0f}{ours / theirs:7.2f}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
