"""The data of revision 0002: `rows` moves it in SQL, and `values` edits what is inside JSON."""
