"""What eager cannot tell about an operator, each with its reason. The keys are patterns of OpInfo's names."""

import re

LEFT_OUT = {
    r"(new_)?empty\w*|resize_(as_)?": "its result is uninitialised memory",
    r"jiterator_\w+|bmm\.triton_optimized": "it runs only on a GPU",
    r"zero_|normal\.in_place|uniform|cauchy|exponential|geometric|log_normal": "it only writes into its input",
    r"_native_batch_norm_legit|_batch_norm_with_update": "its kernel takes invalid operands without a word",
    r"cholesky|qr": "torch 2.16 has removed it, and its namesake in `linalg` has a case",
    r"broadcast_shapes": "it takes and gives shapes, and no tensor",
    r"\w+_backward(_data)?": "it is a part of autograd, which no exported model calls",
}

# Calls whose result torch leaves open, by a pattern of their code.
UNDEFINED = {r"unique\(.*sorted=False": "the order of the result is not promised"}

# Operands that keep the sample's values, since eager takes invalid ones without a word.
KEPT = {
    r"scatter|index_copy|put|index_put|nn\.functional\.max_unpool.*": (
        ["index", "indices", "y", "z"],
        "a repeated index leaves the result undefined",
    ),
    r"nn\.functional\.embedding_bag|_segment_reduce\..*": (
        ["offsets", "lengths"],
        "offsets must start at 0 and rise",
    ),
    r"nn\.functional\.ctc_loss": (
        ["input_lengths", "target_lengths", "targets"],
        "lengths must fit the targets",
    ),
    r"lu_unpack|(linalg\.)?(lu|ldl)_solve": (["lu_pivots", "pivots", "z"], "pivots belong to their factors"),
    r"searchsorted": (["sorter"], "a sorter belongs to its sequence"),
    r"tensor_split": (["indices_or_sections", "y"], "their values decide the number of outputs"),
    r"_unsafe_masked_index\w*": (["z", "x2", "x3", "x4"], "indices are not checked"),
}

# Axes of the first input that keep their size.
FIXED = {
    r"_?(native_)?batch_norm\w*": ([1], "its kernel reads past weights that are too few, without a check")
}


def fixed_axes(name: str) -> list[int]:
    return [axis for pattern, (axes, _) in FIXED.items() if re.fullmatch(pattern, name) for axis in axes]


def reason_to_leave_out(name: str) -> str | None:
    return next((reason for pattern, reason in LEFT_OUT.items() if re.fullmatch(pattern, name)), None)


def reason_to_drop(code: str) -> str | None:
    return next((reason for pattern, reason in UNDEFINED.items() if re.search(pattern, code)), None)


def kept_operands(name: str) -> list[str]:
    return [word for pattern, (words, _) in KEPT.items() if re.fullmatch(pattern, name) for word in words]
