"""Feeds made up from a model's inputs, and feeds that users bring."""

from trtkit.data.images import ImageFolder
from trtkit.data.loader import DataLoader
from trtkit.data.sources import Data, check_data, count_feeds, iterate_feeds

__all__ = ["Data", "DataLoader", "ImageFolder", "check_data", "count_feeds", "iterate_feeds"]
