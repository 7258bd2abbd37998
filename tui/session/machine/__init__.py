"""The machine's resources and llama.cpp build, for the gauges and `doctor`."""
