"""From a graph to scheduled kernels: run the suggesters, group the nodes, and write each group as a kernel."""
