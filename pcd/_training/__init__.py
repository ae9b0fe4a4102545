"""`PriorityDescent`: PCD in a training loop, on the gradients of each parameter."""
