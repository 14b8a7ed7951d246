"""Which passes run, in what order, and what comes before and after them."""
