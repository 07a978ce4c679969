"""Lists the episodes of a LeRobot data set, a table, a directory of videos or one video."""
