"""Column types, and exact conversion of whole columns between them."""
