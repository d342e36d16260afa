"""Whether a backend computes a model's outputs rightly and, if it does not, at which node it goes wrong."""
