"""The methods that each task offers."""

from cupymix.experiments import distance_methods, paper_methods

TASKS = {"distances": distance_methods.METHODS, "paper": paper_methods.METHODS}
