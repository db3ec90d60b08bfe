"""ms-marco-MiniLM-L6-v2, with its trained weights."""

from sentence_transformers import CrossEncoder

model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", backend="onnx", model_kwargs={"export": True})
model.save_pretrained("exported")
