"""SmolLM2, a Llama with its cache, with its trained weights."""

from optimum.exporters.onnx import main_export

main_export(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    output="exported",
    task="text-generation-with-past",
    do_validation=False,
)
