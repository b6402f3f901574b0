"""The settings of a job: their schema, how they are composed and checked, and what they build."""
