"""All use of Ray: clusters, sessions, actor pools, and Ray Data, Train and Tune."""
