"""Calls with the arguments that models use, which OpInfo's samples lack or try only at tiny sizes.

Their long axes are `h` and `w`. Each call has the lowest size of those that eager takes.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from everyshape.atlas.operators import LONG_DIMS, CallSpec, span_of

_F = "torch.nn.functional"
_SOUND, _IMAGE = "float32[a, 2, w]", "float32[a, 2, h, w]"
_SCALES = (0.5, 0.6, 0.75, 1.5, 2.0)
# Corners in pixels, of boxes that overlap often.
_BOXES = "torch.cat([{0}[:, :2], {0}[:, :2] + 1 + {0}[:, 2:]], 1)"


def _call(code: str, low: int = 1, weight: list[int] | None = None, **inputs: str) -> CallSpec:
    text = " ".join(spec.partition("[")[2] for spec in inputs.values())
    lows = {dim: low if dim in LONG_DIMS else 1 for dim in "abhw" if dim in text}
    dims = {dim: [each, each + span_of(dim) - 1] for dim, each in lows.items()}
    return CallSpec(code, inputs, dims, 0, {"weight": f"torch.randn({weight})"} if weight else {})


def _with(call: CallSpec, **structures: str) -> CallSpec:
    return dataclasses.replace(call, structures=structures)


def _resizes(mode: str, x: str) -> Iterator[CallSpec]:
    def resize(arguments: str) -> CallSpec:
        return _call(f"{_F}.interpolate(x, {arguments}, mode={mode!r})", 2, x=x)

    yield from (resize(f"scale_factor={scale}") for scale in _SCALES)
    yield resize("scale_factor=0.6, recompute_scale_factor=True")
    yield resize("size=14")
    if "linear" in mode or mode == "bicubic":
        yield resize("scale_factor=2.0, align_corners=True")
        yield resize("scale_factor=0.6, align_corners=True")


def _pools(name: str, x: str) -> Iterator[CallSpec]:
    options = [
        "2, 2, ceil_mode=True",
        "3, 2, ceil_mode=True",
        "3, 2, 1, ceil_mode=True",
        "2, 2, 1, ceil_mode=True",
    ]
    if name.startswith("max"):
        options += ["3, 2, 1", "3, 1, 1, dilation=2", "3, 2, 1, dilation=2, ceil_mode=True"]
    else:
        options += ["3, 2, 1, count_include_pad=False", "3, 2, 1, ceil_mode=True, count_include_pad=False"]
    return (_call(f"{_F}.{name}(x, {each})", 3, x=x) for each in options)


def _pads(mode: str, *amounts: tuple[int, ...]) -> Iterator[CallSpec]:
    return (_call(f"{_F}.pad(x, {each}, mode={mode!r})", 4, x=_IMAGE) for each in amounts)


def _convolutions(name: str, x: str, rank: int, *options: str) -> Iterator[CallSpec]:
    return (_call(f"{_F}.{name}(x, self.weight, {each})", 5, [2, 2, *[3] * rank], x=x) for each in options)


_UNEVEN, _NEGATIVE = ((0, 1, 0, 1), (3, 0, 1, 2)), ((-1, 0, 0, -1), (2, -1, -1, 1))
_STRIDED = (
    "stride=2, padding=1",
    "dilation=2, padding=2",
    "dilation=2, stride=2",
    "dilation=2, padding='same'",
)
_TRANSPOSED = ("stride=2, padding=1, output_padding=1", "stride=2", "stride=2, dilation=2, padding=2")
_OF_TORCH: Mapping[str, list[CallSpec]] = {
    **{
        f"interpolate.{mode}": list(_resizes(mode, _SOUND if mode == "linear" else _IMAGE))
        for mode in ("nearest", "nearest-exact", "linear", "bilinear", "bicubic", "area")
    },
    # These run other kernels, which an exporter may lack.
    **{
        f"interpolate.{mode}_antialias": [
            _call(f"{_F}.interpolate(x, {each}, mode={mode!r}, antialias=True)", 2, x=_IMAGE)
            for each in ("size=14", "scale_factor=0.5", "scale_factor=0.6")
        ]
        for mode in ("bilinear", "bicubic")
    },
    **{
        f"{kind}_pool{rank}d": list(_pools(f"{kind}_pool{rank}d", x))
        for kind in ("max", "avg")
        for rank, x in ((1, _SOUND), (2, _IMAGE))
    },
    **{
        f"pad.{mode}": list(_pads(mode, *_UNEVEN, *_NEGATIVE)) for mode in ("constant", "reflect", "circular")
    },
    "pad.replicate": list(_pads("replicate", *_UNEVEN)),
    "pad.replicate_negative": list(_pads("replicate", *_NEGATIVE)),
    "conv1d": list(_convolutions("conv1d", _SOUND, 1, *_STRIDED)),
    "conv2d": [
        *_convolutions("conv2d", _IMAGE, 2, *_STRIDED),
        _call(f"{_F}.conv2d(x, self.weight, padding='same')", 1, [2, 2, 4, 4], x=_IMAGE),
    ],
    "conv_transpose1d": list(_convolutions("conv_transpose1d", _SOUND, 1, *_TRANSPOSED)),
    "conv_transpose2d": list(_convolutions("conv_transpose2d", _IMAGE, 2, *_TRANSPOSED)),
    "unfold": [
        _call(f"{_F}.unfold(x, {each})", 5, x=_IMAGE)
        for each in ("3, padding=1", "4, stride=4", "3, dilation=2, padding=2, stride=2")
    ],
}


def _roi(name: str, options: str) -> CallSpec:
    code = f"torchvision.ops.{name}(x, [boxes], {options})"
    return _with(_call(code, x="float32[1, 2, h, w]", boxes="float32[a, 4]:0..30"), boxes=_BOXES)


_DEFORM = "torchvision.ops.deform_conv2d(x, offset, self.weight, {})"
_OFFSET = "float32[a, 18, h, w]"
_OF_TORCHVISION: Mapping[str, list[CallSpec]] = {
    "nms": [
        _with(
            _call(
                f"torchvision.ops.nms(boxes, scores, {limit})",
                boxes="float32[w, 4]:0..30",
                scores="float32[w]",
            ),
            boxes=_BOXES,
        )
        for limit in (0.3, 0.7)
    ],
    "roi_align": [
        _roi("roi_align", options)
        for options in (
            "7, spatial_scale=0.25, sampling_ratio=2",
            "7, spatial_scale=0.25, sampling_ratio=2, aligned=True",
            "(3, 5)",
            "7, spatial_scale=0.5, aligned=True",
        )
    ],
    "deform_conv2d": [
        _call(_DEFORM.format("padding=1"), 1, [2, 2, 3, 3], x=_IMAGE, offset=_OFFSET),
        _call(_DEFORM.format("padding=2, dilation=2"), 1, [2, 2, 3, 3], x=_IMAGE, offset=_OFFSET),
        _call(
            _DEFORM.format("padding=1, mask=mask"),
            1,
            [2, 2, 3, 3],
            x=_IMAGE,
            offset=_OFFSET,
            mask="float32[a, 9, h, w]:0..1",
        ),
    ],
}
USUAL_CALLS = {
    **{f"nn.functional.{name}": calls for name, calls in _OF_TORCH.items()},
    **{f"torchvision.{name}": calls for name, calls in _OF_TORCHVISION.items()},
}


def usual_specs(name: str, first_kind: int) -> list[dict[str, Any]]:
    """Each is a kind of its own, so that none is passed over for an operator that another lacks."""
    calls = enumerate(USUAL_CALLS.get(name, ()), first_kind)
    specs = [dataclasses.asdict(dataclasses.replace(call, kind=kind)) for kind, call in calls]
    return [{key: value for key, value in spec.items() if value != {}} for spec in specs]
