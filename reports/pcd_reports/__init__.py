"""The `pcd` command: reports, explanations, the plotter and the benchmark."""
