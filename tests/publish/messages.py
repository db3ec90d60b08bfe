"""Errors as the libraries word them, and what each must be answered with."""

CONVOLUTION = "ONNX export of convolution for kernel of unknown shape"
TRACER_WARNING = (
    "TracerWarning: Converting a tensor to a Python boolean might cause the trace to be incorrect.\n"
)
FOUNDING = [
    ("correlation", CONVOLUTION),
    ("correlation", f"\x1b[31mtorch.onnx.errors.SymbolicValueError\x1b[0m: Unsupported: {CONVOLUTION}."),
    ("transpose", "transpose for tensor of unknown rank"),
    ("transpose", "RuntimeError: Unsupported: ONNX export of transpose for tensor\nof unknown rank."),
    ("unknown_rank", "Cannot take the length of shape with unknown rank"),
    (
        "unknown_rank",
        """ValueError: in user code:

    File "C:\\env\\lib\\site-packages\\onnx_tf\\handlers\\backend\\conv_mixin.py", line 30, in conv  *
        x_rank = len(x.get_shape())

    ValueError: Cannot take the length of shape with unknown rank.""",
    ),
    ("floor_shape", "Invalid item in shape: floor(...)"),
    (
        "floor_shape",
        "ValueError: Invalid item in shape: floor(ATen_271_o0__d3/4 - 1/4) + 1. Needs to be of int or str.",
    ),
]
FIRST_LINES = [
    (
        "Unsupported: ONNX export of operator adaptive_avg_pool2d, since output size is not factor of input size",
        "does not divide the input",
    ),
    ("Failed to export an ONNX attribute 'onnx::Gather', since it's not constant", "A pooling window"),
    (
        "Non-zero status code returned while running Reshape node. Name:'Reshape_1' Status Message: "
        "reshape_helper.h:41 gsl::narrow_cast<int64_t>(input_shape.Size()) == size was false. The input tensor "
        "cannot be reshaped to the requested shape. Input shape:{12,7,512}, requested shape:{18,36,128}",
        "`nn.MultiheadAttention`",
    ),
    ("The input tensor cannot be reshaped to the requested shape. Input shape:{0,4}, requested", "is empty"),
    (
        "Non concat axis dimensions must match: Axis 3 has mismatched dimensions of 27 and 28",
        "A skip connection",
    ),
    (
        "Got invalid dimensions for input: x for the following indices index: 0 Got: 8 Expected: 1",
        "never declared",
    ),
    (
        "Could not find an implementation for Trilu(14) node with name '/decoder/Trilu'",
        "no kernel of `Trilu`",
    ),
    ("Could not find an implementation for the node Where_5:Where(9)", "no kernel of `Where`"),
    (
        "Type parameter (T) of Optype (LayerNormalization) bound to different types (tensor(float) and tensor(float16)",
        "float32 leaks",
    ),
    ("Only tuples, lists and Variables are supported as JIT inputs/outputs", "a custom object"),
    (
        "Only tuples, lists and Variables supported as JIT inputs. But got unsupported type NoneType",
        "a `None`",
    ),
    ("BackendIsNotSupposedToImplementIt: Unsqueeze version 13 is not implemented.", "`opset_version=12`"),
    ("Unsupported model IR version: 10", "onnxruntime 1.18"),
    (
        "Exporting the operator \\'aten::linalg_inv\\' to ONNX opset\\nversion 17",
        "no translation of `linalg_inv`",
    ),
    (
        "No ONNX function found for <OpOverload(op='aten.histc', overload='default')>.",
        "no translation of `histc`",
    ),
    (
        "Failed to export the model with torch.export. This is step 1/3.\n## Exception summary\n"
        "<class 'GuardOnDataDependentSymNode'>: Could not guard on data-dependent expression Eq(u0, 1)",
        "from a tensor's contents",
    ),
    ("Failed to export the model with torch.export. This is step 1/3 of exporting", "Exception summary"),
    ("AssertionError: Guard failed: x.size()[0] // 5 != 1", "ruled out"),
    (TRACER_WARNING, "A warning"),
    (
        f"{TRACER_WARNING}Fail: Non concat axis dimensions must match: Axis 3 has mismatched",
        "A skip connection",
    ),
    (
        "UserWarning: Exporting a model to ONNX with a batch_size other than 1, with a variable length with LSTM\n"
        "InvalidArgument: Got invalid dimensions for input: x for the following indices",
        "never declared",
    ),
    (
        "Non-zero status code returned while running Reshape node. Status Message: The dimension with value zero "
        "exceeds the dimension size of the input tensor.",
        "came out as 0",
    ),
    ("ONNX does not support include_self=False for scatter_reduce", "scattered max"),
    (
        "IShuffleLayer /Reshape: reshaping failed for tensor: reshape would change volume",
        "frozen at the export",
    ),
    ("IElementWiseLayer Mul_522: broadcast dimensions must be conformable", "sizes that do not fit"),
    ("Set dimension [2,80,826] for tensor x does not satisfy any optimization profiles.", "--maxShapes"),
    ("(-201:Incorrect size of input array) Inconsistent shape for ConcatLayer in function", "OpenCV 4"),
    (
        "error: (-5:Bad argument) reshape: the number of elements does not match: 8 vs 12",
        "frozen at the export",
    ),
]
UNKNOWN = [
    "CUDA out of memory. Tried to allocate 2.00 GiB",
    "ModuleNotFoundError: No module named 'cv2'",
    "RuntimeError",
    f"{TRACER_WARNING}Traceback (most recent call last):\nKeyError: 'boxes'",
    "IndexError: list index out of range",
    "TypeError: object of type 'NoneType' has no len()",
    "constructor",
    "__proto__",
]
