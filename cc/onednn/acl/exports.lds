{ global: dnnl_*; local: *; };
