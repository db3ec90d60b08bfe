"""ViT-B/16, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export(
    "google/vit-base-patch16-224", output="exported", task="image-classification", do_validation=False
)
