# What the Python package carries in tf_cpuopt/lib.
genrule(
    name = "bundle",
    srcs = [
        "//cc:libtf_cpuopt.so",
        "@highway//:libhwy.so.1",
        "@onednn//:libdnnl.so.3",
        "@tensorflow//:tensorflow_version",
    ],
    outs = [
        "lib/libtf_cpuopt.so",
        "lib/libhwy.so.1",
        "lib/libdnnl.so.3",
        "lib/tensorflow_version",
    ],
    cmd = "cp $(SRCS) $(RULEDIR)/lib",
)
