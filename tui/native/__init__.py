"""The only code that calls llama.cpp. Import its modules lazily: loading the library is slow."""
