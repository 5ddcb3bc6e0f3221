"""Arrays and integers in, ranked subsets out. Nothing here sees names, frames or estimators."""
