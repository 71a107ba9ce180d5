"""The ways to learn a sensor's members from a training set. Each is a `Method`."""
