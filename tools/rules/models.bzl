"""Rules that check, quantize and compile a model, with the pinned SDK and the pinned build of Qualcomm's library.

They share these arguments:

  model        An ONNX file, or a rule that makes one.
  samples      .npz files, one for each sample.
  soc          The chip, such as "SM8650".
  shapes       An input's name -> its shape, such as "1,128"; or a symbolic size's name -> its value.
  op_packages  An op package's name -> the `qnnkit_plugin` that offers it.
  data         Other files that are read, such as the model's external data.
  flags        More of the command's flags.
"""

load("@rules_python//python:defs.bzl", "py_binary", "py_test")

_MAIN = Label(":run_hermetically.py")
_SDK = [Label("//:sdk"), Label("@qnnkit_pypi//:onnxruntime-qnn"), Label("@qnnkit_pypi//:ziglang")]

def _shared_flags(soc, shapes, op_packages, options = {}):
    flags = ["--soc=" + soc] if soc else []
    flags += ["--shape=%s=%s" % shape for shape in shapes.items()]
    flags += ["--option=%s=%s" % option for option in options.items()]
    return flags + (["--op_packages=" + ",".join(op_packages)] if op_packages else [])

def _command(ctx):
    arguments = ctx.actions.args().add(ctx.attr.command).add_all(ctx.files.models).add_all(ctx.attr.flags)
    arguments.add("--output", ctx.outputs.out).add_all("--inputs", ctx.files.samples)
    ctx.actions.run(
        arguments = [arguments],
        executable = ctx.executable.tool,
        inputs = ctx.files.models + ctx.files.samples + ctx.files.data,
        mnemonic = "Qnnkit" + ctx.attr.command.capitalize(),
        outputs = [ctx.outputs.out],
    )
    return [DefaultInfo(files = depset([ctx.outputs.out]), runfiles = ctx.runfiles([ctx.outputs.out]))]

_command_rule = rule(_command, attrs = {
    "command": attr.string(),
    "data": attr.label_list(allow_files = True),
    "flags": attr.string_list(),
    "models": attr.label_list(allow_files = True),
    "out": attr.output(),
    "samples": attr.label_list(allow_files = True),
    "tool": attr.label(cfg = "target", executable = True),  # Not "exec", which would build the SDK's C again.
})

def _run(name, op_packages, **attributes):
    py_binary(name = name + "_qnnkit", srcs = [_MAIN], main = _MAIN, deps = _SDK + depset(op_packages.values()).to_list())
    _command_rule(name = name, tool = name + "_qnnkit", **attributes)

def _quoted(word):
    """Bazel expands variables in a test's arguments, and then splits them as a shell would."""
    return "'%s'" % word.replace("$", "$$").replace("'", "'\\''")

def qnnkit_check_test(name, model, samples = [], soc = None, shapes = {}, op_packages = {}, data = [], flags = [], **kwargs):
    """A test that fails if `qnnkit check` does. Its page, report.html, is among the test's outputs.

    Args:
      name: The test's name.
      model: See above.
      samples: See above. With none, one is made up.
      soc: See above.
      shapes: See above.
      op_packages: See above.
      data: See above.
      flags: See above; such as `--strict`.
      **kwargs: Passed to py_test.
    """
    words = _shared_flags(soc, shapes, op_packages) + flags + ["--html=$TEST_UNDECLARED_OUTPUTS_DIR/report.html"]
    inputs = ["--inputs"] + ["$(rootpaths %s)" % sample for sample in samples] if samples else []
    py_test(
        name = name,
        srcs = [_MAIN],
        args = ["check", "$(rootpath %s)" % model] + [_quoted(word) for word in words] + inputs,
        data = [model] + samples + data,
        main = _MAIN,
        deps = _SDK + depset(op_packages.values()).to_list(),
        **kwargs
    )

def qnnkit_quantized_model(name, model, samples, scheme = None, min_sqnr = None, soc = None, shapes = {}, op_packages = {}, data = [], flags = [], out = None, **kwargs):
    """A QDQ model, from `qnnkit quantize`.

    Args:
      name: The rule's name.
      model: See above.
      samples: See above.
      scheme: Such as "w8a8"; by default, "w8a16".
      min_sqnr: The dB that every output must reach, or the build fails.
      soc: See above.
      shapes: See above.
      op_packages: See above.
      data: See above.
      flags: See above.
      out: The file; by default, NAME.onnx.
      **kwargs: Such as `visibility`.
    """
    own = ["--%s=%s" % flag for flag in [("scheme", scheme), ("min_sqnr", min_sqnr)] if flag[1] != None]
    words = own + _shared_flags(soc, shapes, op_packages) + flags
    _run(name, op_packages, command = "quantize", models = [model], samples = samples, data = data, flags = words, out = out or name + ".onnx", **kwargs)

def qnnkit_context_binary(name, model, soc = None, samples = [], shapes = {}, options = {}, op_packages = {}, data = [], flags = [], out = None, **kwargs):
    """A context binary, from `qnnkit compile`. With a `soc` it is Qualcomm's, and the build fails unless it verifies.

    Args:
      name: The rule's name.
      model: See above; or a list of them, which become graphs that share their weights.
      soc: See above.
      samples: See above. They are what it is verified on.
      shapes: See above.
      options: The backend's options, such as {"optimization_level": 3}.
      op_packages: See above.
      data: See above.
      flags: See above.
      out: The file; by default, NAME.bin. A name that ends in .onnx gets an EPContext model.
      **kwargs: Such as `visibility`.
    """
    words = _shared_flags(soc, shapes, op_packages, options) + flags
    models = model if type(model) == "list" else [model]
    _run(name, op_packages, command = "compile", models = models, samples = samples, data = data, flags = words, out = out or name + ".bin", **kwargs)
