"""The training loop, with its data loader, optimisers and checkpoints."""
