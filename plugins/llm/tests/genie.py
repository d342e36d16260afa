"""Continues a prompt in Qualcomm's Genie runtime, and writes the pieces to reply.json. Run it in the bundle's folder.

usage: python genie.py LIBRARY PROMPT COUNT
"""

import ctypes
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    genie, prompt, count = ctypes.CDLL(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    settings = json.loads(Path("genie_config.json").read_text())
    settings["dialog"]["max-num-tokens"] = count
    config, dialog, pieces = ctypes.c_void_p(), ctypes.c_void_p(), []
    callback_type = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p)
    callback = callback_type(lambda text, code, data: pieces.append((text or b"").decode()))
    assert genie.GenieDialogConfig_createFromJson(json.dumps(settings).encode(), ctypes.byref(config)) == 0
    assert genie.GenieDialog_create(config, ctypes.byref(dialog)) == 0
    assert genie.GenieDialog_query(dialog, prompt.encode(), 0, callback, None) == 0
    genie.GenieDialog_free(dialog)
    Path("reply.json").write_text(json.dumps([piece for piece in pieces if piece]))
