"""qnnkit as a QNN backend library, for C clients."""
