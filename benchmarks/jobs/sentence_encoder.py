"""sentence-transformers' own ONNX backend."""

from sentence_transformers import SentenceTransformer

name = "sentence-transformers/all-MiniLM-L6-v2"
SentenceTransformer(name, backend="onnx", model_kwargs={"export": True}).save_pretrained("exported")
