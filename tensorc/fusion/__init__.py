"""From a graph to kernels: the means of grouping nodes, and of writing a group out. A pass has the policy."""
