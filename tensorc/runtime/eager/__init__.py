"""Running operations one by one, with no plan: by kernels that take any shape, offset and strides."""
