"""Transformations of functions: each traces one on placeholders, and builds another graph from the one it finds.

| file | job |
|---|---|
| `gradients`, `jacobians`, `custom`, `checkpoints`, `vmap` | what users call: pytrees, checks and tracing |
| `backward` | the walk from results to arguments |
| `activity` | which values it must visit |
| `adjoints` | its rule for each kind of node |
| `derivatives`, `transposes`, `gathers`, `recurrences`, `loops` | the rules for maps, views, gathers, scans and loops |
| `forward`, `tangents` | the walk from arguments to results, and its rule for each kind of node |
| `magnitudes` | the squares that are smooth where what they square is not |
| `markers` | the node that carries a user's own rule until the last gradient is taken |
"""
