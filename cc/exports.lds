{ global: tf_cpuopt_*; local: *; };
