"""The layouts of dataset directories: which files are clouds, and their classes and splits."""
