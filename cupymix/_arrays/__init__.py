"""Taking any array in, choosing where to compute, and handing the same kind back."""
