"""Compile C++ and CUDA source at run time, and cache the results. Nothing here is specific to one kernel."""
