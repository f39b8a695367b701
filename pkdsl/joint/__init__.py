"""A restricted Boltzmann machine over a patient's answers, covariates and exposure."""
