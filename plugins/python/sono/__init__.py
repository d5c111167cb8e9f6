"""Runs gst-sono pipelines on NumPy, CuPy and PyTorch arrays.

    power = sono.apply("sonodas ! sonosvd ! sonopowerdoppler", iq, acquisition=acquisition)

    for result in sono.results("sonofilesrc location=scan.mat ! sonodas ! sonobmode"):
        image = result.numpy()

docs/guides/embedding.md is the manual.
"""

from ._library import PipelineError, PipelineWarning
from ._quote import quote
from ._result import Result
from ._run import Description, Input, Pipeline, Stage, apply, results, run

__all__ = [
    "Description",
    "Input",
    "Pipeline",
    "PipelineError",
    "PipelineWarning",
    "Result",
    "Stage",
    "apply",
    "quote",
    "results",
    "run",
]
