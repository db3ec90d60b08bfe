r"""dinov2-small, a vision transformer with 14-pixel patches. Needs `pip install transformers`.

everyshape check examples/dinov2.py:build --exporter dynamo --shapes 20 \
    --input 'pixel_values=float32[1,3,h,w]' --dim h=28..518,w=28..518 --example h=56,w=70

That passes. With `--example h=518,w=518`, the size it was trained at, the model skips the resizing of its
position table, and the export loses both dims.
"""

from transformers import AutoModel


def build():
    return AutoModel.from_pretrained("facebook/dinov2-small")
