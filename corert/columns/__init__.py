"""Arrow columns to tensors and back: text, images, numbers, the output heads, and Scorer."""
