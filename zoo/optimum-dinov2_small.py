"""DINOv2-small, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export("facebook/dinov2-small", output="exported", task="feature-extraction", do_validation=False)
