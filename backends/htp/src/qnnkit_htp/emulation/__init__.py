"""Runs graphs on the cross-compiled runtime, under an emulator. That checks results, and says nothing of speed."""
