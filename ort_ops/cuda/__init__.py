"""The GPU back end: problem -> schedule -> CUDA source -> launches."""
