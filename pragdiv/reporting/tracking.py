"""Where runs are logged: the classes that `logger=` chooses from."""

from pragdiv.reporting.trackers.base import Tracker, TrainingLog
from pragdiv.reporting.trackers.local import CsvTracker
from pragdiv.reporting.trackers.weights_and_biases import WandbTracker, wandb_logged_in

__all__ = ["CsvTracker", "Tracker", "TrainingLog", "WandbTracker", "wandb_logged_in"]
