"""Networks, the id table, kernels and the learner. Needs only torch, numpy, numba and triton."""
