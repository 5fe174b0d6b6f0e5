"""The tokenizer, the transformer, exact likelihoods, sampling and the training loop."""
