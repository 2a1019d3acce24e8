load("@tensorflow//:release.bzl", "RELEASE")

# tf_cpuopt/native.py looks the library up by its TensorFlow's release.
genrule(
    name = "op_library",
    srcs = ["//cc:libtf_cpuopt.so"],
    outs = ["libtf_cpuopt-%s.so" % RELEASE],
    cmd = "cp $< $@",
)

# What the Python package carries in tf_cpuopt/lib.
genrule(
    name = "bundle",
    srcs = [
        ":op_library",
        "//cc:bundled",
    ],
    outs = ["bundle.tar"],
    cmd = "tar --create --dereference --mode=755 --transform='s|.*/||' --file=$@ $(SRCS)",
)
