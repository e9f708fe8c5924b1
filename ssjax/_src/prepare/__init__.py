"""From users' files to a dataset on disk: readers, splits, pictures and the backbone."""
