"""The pinned Bazel runs only on Linux for x86-64."""

HOST_CONSTRAINTS = ["@platforms//cpu:x86_64", "@platforms//os:linux"]
