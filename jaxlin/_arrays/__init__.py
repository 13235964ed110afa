"""The two ways to run, dense, sparse and sharded matrices, and factorisations."""
