"""Convert a model to a `TrtGraph`: plan, partition, build, report and save."""
