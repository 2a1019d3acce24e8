workspace(name = "tf_cpuopt")

load("//third_party:repositories.bzl", "tf_cpuopt_repositories")

tf_cpuopt_repositories()
