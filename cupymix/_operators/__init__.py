"""What the features' PyTorch operators share. Only a call that was given a tensor may import these modules."""
