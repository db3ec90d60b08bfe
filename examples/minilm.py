r"""all-MiniLM-L6-v2, a sentence encoder, as transformers builds it. Needs `pip install transformers`.

everyshape check examples/minilm.py:build --shapes 60 --dim batch=1..4,tokens=1..128 \
    --input 'input_ids=int64[batch,tokens]:0..30521' --input 'attention_mask=mask[batch,tokens]'

The TorchScript export passes. The dynamo export is wrong where a row of the mask is all zero.
"""

from transformers import AutoModel


def build():
    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
