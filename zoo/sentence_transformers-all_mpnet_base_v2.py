"""all-mpnet-base-v2, with its trained weights."""

from sentence_transformers import SentenceTransformer

model = SentenceTransformer(
    "sentence-transformers/all-mpnet-base-v2", backend="onnx", model_kwargs={"export": True}
)
model.save_pretrained("exported")
