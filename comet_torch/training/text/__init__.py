"""Train the text rankers, on tasks that are sampled from labeled tables of text."""
