"""torch's operators, by how their results can differ between two right runtimes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from everyshape.internals.torch import Operator


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These move or pick data, or are exact for another reason. Moving them would make noise of `max_pool(x) == x`.
_EXACT = _names(
    """
    abs absolute amax amin aminmax cat ceil clamp clamp_max clamp_min clone complex conj
    conj_physical constant_pad_nd copy copysign cummax cummin diag diag_embed diagonal_scatter embedding empty
    empty_like empty_strided eye fill flip floor fmax fmin frac full full_like gather hardshrink hardtanh im2col
    index index_copy index_fill index_select kthvalue lift_fresh lift_fresh_copy local_scalar_dense masked_fill
    masked_scatter masked_select max maximum median min minimum mode nan_to_num nanmedian native_dropout neg
    new_empty new_empty_strided new_full new_ones new_zeros ones ones_like pack_padded_sequence pixel_shuffle
    pixel_unshuffle channel_shuffle relu repeat repeat_interleave resize roll rot90 round scalar_tensor
    select_scatter set sgn sign slice_scatter sort stack take threshold topk tril triu trunc unique unique2
    unique_consecutive unique_dim unsafe_index unsafe_split unsafe_split_with_sizes unsafe_view where zero zeros
    zeros_like
    """
)
_EXACT_PREFIXES = (
    "max_pool",
    "adaptive_max_pool",
    "max_unpool",
    "upsample_nearest",
    "reflection_",
    "replication_",
)
# These round once, and only their result.
BASIC = _names("add sub rsub mul div reciprocal sqrt leaky_relu prelu_kernel to_copy")
SUMS = _names(
    """
    sum nansum mean prod cumsum cumprod logsumexp logcumsumexp var std var_mean std_mean linalg_vector_norm norm
    """
)
MATRIX_PRODUCTS = _names("mm bmm mv dot addmm addmv addbmm baddbmm matmul linear")
# Parts of the names of other operators that add up along some axis inside.
FUSED_SUMS = ("norm", "attention", "rnn", "dist", "linalg", "embedding_bag", "trilinear")
CENTRING = _names("native_layer_norm native_group_norm native_batch_norm native_batch_norm_legit")
NEVER_NEGATIVE = _names("sigmoid cdist_forward")
# Runtimes compute these from numbers near 1, so a tiny result is no more exact than those are.
NEAR_ONE_INSIDE = _names(
    """
    sigmoid tanh erf erfc sin cos tan asin acos atan atan2 sinh asinh acosh atanh log log2 log10 log1p expm1 logit
    elu celu softplus log_sigmoid_forward hardsigmoid log_softmax logsumexp logaddexp logcumsumexp mkldnn_rnn_layer
    """
)
# These are their input times such a function.
GATED = _names("gelu silu mish hardswish glu")
RESAMPLING = ("upsample_", "grid_sampler", "affine_grid")
FOURIER = ("fft_", "stft", "istft")
RANGES = _names("arange linspace logspace")
ORDERING = _names("topk sort")
COMPARISONS = _names("eq ne lt le gt ge")
_JUMPING = COMPARISONS | _names(
    """
    argmax argmin ceil floor round trunc frac sign sgn signbit copysign remainder fmod floor_divide nonzero
    local_scalar_dense bucketize searchsorted histc unique unique2 unique_dim unique_consecutive kthvalue median
    mode sort topk hardshrink threshold heaviside isclose isin equal allclose atan2 angle cummax cummin any all
    logical_not logical_and logical_or grid_sampler_2d grid_sampler_3d
    """
)


def is_float(tensor: torch.Tensor) -> bool:
    """Whether this is a dense tensor whose elements round."""
    rounding = tensor.is_complex() or (tensor.is_floating_point() and tensor.element_size() > 1)
    return rounding and tensor.layout == torch.strided and not getattr(tensor, "is_nested", False)


def is_product(name: str) -> bool:
    return name in MATRIX_PRODUCTS or "convolution" in name


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors in nested tuples, lists, dicts and slices."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    if isinstance(value, dict):
        return tensors_in(list(value.values()))
    if isinstance(value, slice):
        return tensors_in([value.start, value.stop, value.step])
    return []


def rounds(operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Whether a call may round. An operator that is not known here is taken to."""
    name = operator.name
    if name == "to_copy":
        wanted, given = keywords.get("dtype"), arguments[0].dtype
        if not (wanted and wanted.is_floating_point and given.is_floating_point):
            return False
        return bool(torch.finfo(wanted).eps > torch.finfo(given).eps)
    if name in ("index_put", "scatter"):  # They round only where they add up.
        return bool(operator.argument("accumulate", arguments, keywords) or keywords.get("reduce"))
    if operator.is_view or name in _EXACT or name.startswith(_EXACT_PREFIXES):
        return False
    return (
        name not in _JUMPING or name in ("remainder", "fmod", "atan2", "angle") or name.startswith(RESAMPLING)
    )


def can_jump(name: str, keywords: dict[str, Any]) -> bool:
    """Whether a tiny change to an operand can cause a large change in the result."""
    if name == "to_copy":
        wanted = keywords.get("dtype")
        return wanted is not None and not (wanted.is_floating_point or wanted.is_complex)
    return name in _JUMPING or bool(keywords.get("rounding_mode"))


def picks(name: str) -> bool:
    """Whether it may give the indices of what it picks. They can jump, which matters only if they are used."""
    return name in ("max", "min") or "with_indices" in name or name.startswith("adaptive_max")
