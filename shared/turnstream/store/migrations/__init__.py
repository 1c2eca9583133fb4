"""The migrations. They import none of the code that changes with the schema."""
