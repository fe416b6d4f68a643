"""Where rows come from. Each source plans a load, and then reads its rows as batches."""
