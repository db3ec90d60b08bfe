"""e5-small-v2, with its trained weights."""

from sentence_transformers import SentenceTransformer

model = SentenceTransformer("intfloat/e5-small-v2", backend="onnx", model_kwargs={"export": True})
model.save_pretrained("exported")
