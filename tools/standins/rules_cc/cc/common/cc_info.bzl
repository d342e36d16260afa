"""Forwards to the built-in."""

load(":builtin.bzl", "builtin_cc_info")

CcInfo = builtin_cc_info
