[platform(
    name = cpu,
    constraint_values = [
        "@platforms//cpu:" + cpu,
        "@platforms//os:linux",
    ],
) for cpu in ("aarch64", "x86_64")]

# On an Arm machine this does not match, and Bazel takes the native compiler.
toolchain(
    name = "aarch64_on_x86_64",
    exec_compatible_with = ["@platforms//cpu:x86_64"],
    target_compatible_with = ["@platforms//cpu:aarch64"],
    toolchain = "@aarch64_gcc//:cc-compiler-aarch64",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

config_setting(
    name = "mkl_aarch64",
    define_values = {"compute_library": "true"},
    visibility = ["//cc:__subpackages__"],
)
