"""The backend's options."""

from qnnkit.extend import Option

OPTIONS = (
    Option("vtcm_mb", int, "The on-chip memory to use, in MB. By default, or with 0, all of it.", choices=range(65)),
    Option("optimization_level", int, "How hard the library optimizes. Its default is 2.", choices=range(1, 4)),
    Option("hvx_threads", int, "The vector threads to reserve, up to the chip's. 0 is the default.", choices=range(17)),
    Option("prefer_kernels", bool, "Use op packages' rules and C kernels even where standard ops would do.", False),
    Option("weight_sharing", bool, "Store once the weights that graphs share. Only `compile` does so unless told."),
)
