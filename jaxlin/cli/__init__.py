"""The `jaxlin` command: a thin layer over the solvers, with no numerics of its own."""
