"""The backend whose streams run in this process. Each worker of a cluster has one too."""
