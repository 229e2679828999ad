"""The emulator's C++ source, and the Python that mirrors its structs."""
