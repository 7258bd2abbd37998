"""The only code that touches llama.cpp. Import its modules late: loading the library is slow."""
