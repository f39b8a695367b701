"""The joint posterior of the parameters and the random effects, by NUTS or by variational inference."""
