"""The networks: their interface, shared layers and kernels, beam search, and the registry that names them."""
