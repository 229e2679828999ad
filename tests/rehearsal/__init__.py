"""A mock CUDA runtime, under which the real CUDA build of torch runs the product. See docs/gpu.md."""

import os

IS_REHEARSAL = "REHEARSAL_FINDINGS" in os.environ
