"""Match a detector's boxes as sets."""
